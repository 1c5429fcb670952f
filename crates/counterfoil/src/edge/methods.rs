//! The requests of MCP, each as an operation of the gateway. Any other is refused.

use std::sync::Arc;

use counterfoil_core::json::{Json, Object};

use super::channel::Channel;
use super::notices;
use super::session::Session;
use crate::gateway::{Access, Call, Method};
use crate::mcp::{self, Answer, Level, List, Nobody, Request, RpcError, Version, meta};

/// Our own. They take the params of a `tools/call`.
const PLAN: &str = "counterfoil/plan";
const PREFLIGHT: &str = "counterfoil/preflight";

/// One request, with all that is needed to answer it.
pub struct Exchange {
    pub session: Arc<Session>,
    pub access: Access,
    pub channel: Arc<Channel>,
    pub log_level: Option<Level>,
}

impl Exchange {
    pub async fn answer(self, Request { id, method, params }: Request) -> Answer {
        let is_stateless = self.access.dialect().version.is_stateless();
        let is_of_other_era = method == if is_stateless { "tasks/result" } else { "tasks/update" };
        if let Some(method) = Method::parse(&method).filter(|_| !is_of_other_era) {
            let mut call = Call::new(method, params, self.channel)
                .via(mcp::PROTOCOL, Some(&id.as_str().unwrap_or(id.text().into())));
            call.log_level = self.log_level;
            return self.access.call(call).await.answer;
        }
        let mut result = Box::pin(async {
            tokio::select! {
                biased;
                denial = self.access.lapse(), if ![PLAN, PREFLIGHT].contains(&&*method) => Err(RpcError::new(RpcError::REFUSED, denial)),
                result = self.answer_without_receipt(id, &method, params, is_stateless) => result,
            }
        })
        .await?;
        if is_stateless {
            result.set_default("resultType", "complete");
            result.edit("_meta", |meta| meta.set_default(meta::SERVER_INFO, mcp::implementation()));
        }
        Ok(result.into())
    }

    async fn answer_without_receipt(
        &self,
        id: Json,
        method: &str,
        params: Object,
        is_stateless: bool,
    ) -> Result<Object, RpcError> {
        let (session, access, done) = (&self.session, &self.access, Object::default());
        let uri = || params.str("uri").ok_or_else(|| RpcError::invalid_params("`uri` must be a string"));
        if let Some(list) = List::ALL.into_iter().find(|list| list.method() == method) {
            if params.str("cursor").is_some_and(|cursor| !cursor.is_empty()) {
                return Err(RpcError::invalid_params("that cursor is not one of ours: every list is one page"));
            }
            let mut result = done.with(list.key(), Json::array(&access.list(list).await));
            if is_stateless {
                mcp::mark_private(&mut result);
            }
            return Ok(result);
        }
        match (method, is_stateless) {
            (PREFLIGHT, _) => Ok(access.preflight(Call::new(Method::CallTool, params, Arc::new(Nobody))).await?.into()),
            (PLAN, _) => access.explain(Call::new(Method::CallTool, params, Arc::new(Nobody))).await,
            ("completion/complete", _) => access.complete(params).await,
            ("server/discover", true) => {
                let (mut greeting, info) = access.greeting().await;
                greeting.edit("_meta", |meta| meta.set(meta::SERVER_INFO, info));
                mcp::mark_private(&mut greeting);
                Ok(greeting.with("supportedVersions", Json::of(&Version::ALL)))
            }
            ("subscriptions/listen", true) => notices::listen(self, id, &params.object("notifications")).await,
            ("initialize", false) => {
                access.join(&session.standing);
                let (greeting, info) = access.greeting().await;
                notices::announce_to_session(session, access);
                Ok(greeting.with("protocolVersion", access.dialect().version.as_str()).with("serverInfo", info))
            }
            ("ping", false) => Ok(done),
            ("logging/setLevel", false) => {
                let level = Level::parse(params.get("level").unwrap_or(&Json::NULL))?;
                *session.peer.log_level.lock() = Some(level);
                access.set_log_level(level).await;
                Ok(done)
            }
            ("resources/subscribe", false) => {
                notices::check_count(session.subscriptions.lock().len() + 1)?;
                let subscription = access.subscribe(&uri()?, session.standing.clone()).await?;
                session.subscriptions.lock().insert(uri()?.into(), subscription);
                Ok(done)
            }
            ("resources/unsubscribe", false) => {
                session.subscriptions.lock().remove(&*uri()?);
                Ok(done)
            }
            ("tasks/list", false) => Ok(done.with("tasks", Json::array(&access.list_tasks().await))),
            _ => Err(RpcError::unknown_method(method)),
        }
    }
}
