//! Puts a call to an outside decision service, over the OpenID AuthZEN evaluation API.

use counterfoil_core::json::{Json, Object};
use counterfoil_core::receipt::Grounds;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use serde_json::json;
use tokio::sync::OnceCell;
use url::Url;

use super::admission::Aim;
use super::judgement::Judged;
use super::stop::Stop;
use super::{Access, Call};
use crate::config::Authorization;
use crate::mcp::headers::JSON;
use crate::oauth;

const MAX_ANSWER: usize = 1 << 20;

pub struct Service {
    config: Authorization,
    connected: OnceCell<(reqwest::Client, Url)>,
}

impl Service {
    pub fn new(config: Authorization) -> Self {
        Self { config, connected: OnceCell::new() }
    }
}

impl Access {
    /// Only a plain yes lets the call go on.
    pub(super) async fn consult(
        &self,
        call: &Call,
        aim: &Aim,
        judged: &Judged,
        grounds: &mut Grounds,
    ) -> Result<(), Stop> {
        let (setup, evidence) = (&judged.route.catalog.setup, &call.evidence);
        let Some(Service { config, connected }) = &setup.authorization else {
            return Err(Stop::refused("it came with an authorization, and there is no service to check it", ""));
        };
        let resource = Object::default()
            .with("type", call.method.list().kind().to_string().as_str())
            .with("id", aim.name.as_str());
        let properties = json!({"agents": *self.caller.agents, "token": self.caller.token_id()});
        let context = json!({"authorization": evidence.authorization, "intent": evidence.intent, "model": grounds.model, "price": grounds.price});
        let request = Object::default()
            .with("subject", json!({"type": "agent", "id": self.caller.first_agent(), "properties": properties}))
            .with("action", json!({"name": call.method.name()}))
            .with("resource", resource.with("properties", Object::default().with("arguments", aim.arguments.clone())))
            .with("context", context);

        let connect = async || {
            let address = config.remote.address(&setup.folder, &self.gateway.host.masks).await?;
            let client =
                reqwest::Client::builder().default_headers(address.headers).redirect(reqwest::redirect::Policy::none());
            let client = if oauth::is_loopback(&address.url) { client.no_proxy() } else { client };
            Ok::<_, String>((client.build().map_err(|error| error.to_string())?, address.url))
        };
        let evaluate = async {
            let (client, url) = connected.get_or_try_init(connect).await?;
            let sent = client.post(url.clone()).header(CONTENT_TYPE, JSON).body(request.to_json().into_bytes()).send();
            let response = sent.await.or(Err("it cannot be reached"))?;
            if response.status() != http::StatusCode::OK {
                return Err(format!("it answered HTTP {}", response.status()));
            }
            let body = Limited::new(reqwest::Body::from(response), MAX_ANSWER).collect().await.ok();
            let answer =
                body.and_then(|body| Json::parse(body.to_bytes()).ok()).filter(|it| it.check_strict(64).is_ok());
            Ok(answer
                .and_then(|answer| answer.get("decision")?.decode::<bool>())
                .ok_or("its answer has no decision")?)
        };
        let late = |_| Err(format!("it did not answer within {}", config.timeout));
        let decision = tokio::time::timeout(config.timeout.duration(), evaluate).await.unwrap_or_else(late);
        grounds.authorized = decision.as_ref().ok().copied();
        match decision {
            Ok(true) => Ok(()),
            Ok(false) => Err(Stop::refused("the decision service denied it", "")),
            Err(cause) => Err(Stop::refused(format_args!("the decision service gave no decision: {cause}"), "")),
        }
    }
}
