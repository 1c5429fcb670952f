//! `counterfoil tools`, `call` and `preflight`.

use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Once};

use anyhow::Result;
use counterfoil::gateway::{Access, Call, Method, Reply, Standing, Waits};
use counterfoil::mcp::{Client, List, RpcError, meta};
use counterfoil::target::Patience;
use counterfoil_core::budget::Money;
use counterfoil_core::digest::Digest;
use counterfoil_core::evidence::{self, StatedIntent, call_digest};
use counterfoil_core::json::{Json, Object};
use counterfoil_core::max_tokens::MaxTokens;
use counterfoil_core::receipt::Outcome;
use counterfoil_core::rules::Decision;
use counterfoil_core::text::clip;
use futures_util::future::BoxFuture;

use super::context::Credentials;
use super::{Context, Exit, Mistake, key, output};

#[derive(clap::Args)]
pub struct Aim {
    tool: String,
    /// The arguments, as a JSON object; `-` reads them from standard input
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    #[command(flatten)]
    pub credentials: Credentials,
    /// What the call is for
    #[arg(long, value_name = "TEXT")]
    purpose: Option<String>,
    /// The most that it may cost, in whole minor units, such as 250USD
    #[arg(long, value_name = "MONEY", requires = "purpose")]
    max_amount: Option<Money>,
    /// The model that asks for it
    #[arg(long, value_name = "ID")]
    model: Option<String>,
    /// The task that it is part of, such as '{"id": "t1", "intent": "…", "regions": ["eu"]}'
    #[arg(long, value_name = "JSON", value_parser = json)]
    task: Option<Json>,
    /// Choose this one of a route's targets yourself
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// More evidence, as the `_meta` of an MCP call, such as '{"counterfoil/idempotency_key": "k1"}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| json(text)?.as_object().ok_or("not an object".to_owned()))]
    meta: Option<Object>,
    /// Cut its result to this many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<MaxTokens>,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    aim: Aim,
    /// If it needs approval, wait for the answer
    #[arg(long)]
    wait: bool,
    /// What `preflight` printed for this call
    #[arg(long)]
    nonce: Option<String>,
    /// For the outside decision service
    #[arg(long, value_name = "TEXT", env = "COUNTERFOIL_AUTHORIZATION", hide_env_values = true)]
    authorization: Option<String>,
    /// An approver's signature over the call's proposal; may be repeated
    #[arg(long, value_name = "FILE")]
    approval: Vec<PathBuf>,
    /// Make it only under this plan: its id, or a file with what `plan --json` printed
    #[arg(long)]
    plan: Option<String>,
}

pub fn json(text: &str) -> Result<Json, String> {
    Json::parse(text.to_owned()).map_err(|error| error.to_string())
}

/// Says once what a call is waiting for.
struct Terminal(Once);

pub async fn list(context: &Context, credentials: Credentials) -> Result<Exit> {
    let command = async |access: Access| {
        let tools = access.list(List::Tools).await;
        let text = |tool: &Json, key| tool.get(key).and_then(|text| text.decode::<String>()).unwrap_or_default();
        let width = tools.iter().map(|tool| text(tool, "name").len()).max().unwrap_or_default();
        for tool in tools {
            let (name, description) = (text(&tool, "name"), text(&tool, "description"));
            let mark = if access.best_case_for_tool(&name) == Decision::Ask { "(needs approval) " } else { "" };
            let summary = clip(description.trim().lines().next().unwrap_or_default(), 100);
            if context.json {
                output::json(tool)
            } else {
                output::line(format!("{name:width$}  {mark}{summary}").trim_end())
            }?;
        }
        for server in access.servers(Patience::Shared).await {
            if !server.is_known(List::Tools) && server.report().failure.is_none() {
                tracing::warn!("{} has not listed its tools yet; `counterfoil status` waits longer", server.name());
            }
        }
        Ok(Exit::Done)
    };
    context.with_access(&credentials, None, command).await
}

pub async fn run(
    context: &Context,
    Options { aim, wait, nonce, authorization, approval, plan }: Options,
) -> Result<Exit> {
    let (mut call, digest) = aim.call(wait)?;
    let evidence = &mut call.evidence;
    (evidence.nonce, evidence.authorization) =
        (nonce.or(evidence.nonce.take()), authorization.or(evidence.authorization.take()));
    evidence.plan = match plan {
        Some(id) if id.starts_with("sha256:") => Some(id.as_str().into()),
        Some(path) => {
            Some(json(&key::text_of(path.as_ref())?).map_err(|cause| Mistake::Usage(format!("{path} is {cause}")))?)
        }
        None => evidence.plan.take(),
    };
    evidence.approvals.extend(approval.iter().map(|path| key::text_of(path)).collect::<Result<Vec<_>>>()?);
    context
        .with_access(&aim.credentials, Some(digest), async |access| show(access.call(call).await, context.json))
        .await
}

pub async fn preflight(context: &Context, aim: Aim) -> Result<Exit> {
    let (call, digest) = aim.call(false)?;
    let command = async |access: Access| {
        let preflight = access.preflight(call).await.map_err(as_exit)?;
        if context.json { output::json(Object::from(preflight)) } else { output::line(preflight.nonce) }?;
        Ok(Exit::Done)
    };
    context.with_access(&aim.credentials, Some(digest), command).await
}

pub fn as_exit(error: RpcError) -> anyhow::Error {
    match error.code() {
        Some(RpcError::REFUSED) => Mistake::Refused(error.to_string()).into(),
        Some(RpcError::INVALID_PARAMS) => Mistake::Usage(error.to_string()).into(),
        _ => error.into(),
    }
}

impl Aim {
    pub fn call(&self, waits: bool) -> Result<(Call, Digest)> {
        let mut text = self.arguments.clone();
        if text == "-" {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes)?;
            text = counterfoil::files::decode(&bytes)
                .map_err(|error| Mistake::Usage(format!("the arguments: {error}")))?;
        }
        let arguments = Json::parse(text).map_err(|error| Mistake::Usage(format!("the arguments are {error}")))?;
        let digest = call_digest(Method::CallTool.name(), &self.tool, &arguments);
        let intent =
            self.purpose.clone().map(|purpose| Json::of(&StatedIntent { purpose, max_amount: self.max_amount }));
        let text = |value: &Option<String>| value.as_deref().map(Json::from);
        let stated = [
            ("intent", intent),
            ("model", text(&self.model)),
            ("task", self.task.clone()),
            ("target", text(&self.target)),
            ("max_tokens", self.max_tokens.as_ref().map(Json::of)),
        ];
        let stated = stated.into_iter().filter_map(|(name, value)| Some(([evidence::PREFIX, name].concat(), value?)));
        let mut params = Object::default().with("name", self.tool.as_str()).with("arguments", arguments);
        let stated = stated.chain(waits.then(|| (meta::PROGRESS.into(), "call".into()))).collect();
        params.edit("_meta", |all| *all = self.meta.clone().unwrap_or_default().merged(&stated));
        let mut call = Call::new(Method::CallTool, params, Arc::new(Terminal(Once::new()))).via("cli", None);
        call.waits = if waits { Waits::UntilDeadline } else { Waits::Never };
        Ok((call, digest))
    }
}

impl Client for Terminal {
    fn notify<'a>(&'a self, _: &'a str, params: Object) -> BoxFuture<'a, ()> {
        params
            .str("message")
            .filter(|_| params.get("_meta").is_none())
            .inspect(|message| self.0.call_once(|| output::note(message)));
        Box::pin(async {})
    }
}

fn show(reply: Reply, as_json: bool) -> Result<Exit> {
    let exit = match (reply.standing, reply.outcome, reply.receipt) {
        (_, _, None) => Exit::Failed,
        (Standing::Invalid, ..) => Exit::Usage,
        (Standing::Refused, ..) => Exit::Refused,
        (Standing::Waiting, ..) => Exit::Waiting,
        (Standing::Sound, Outcome::Ok, _) => Exit::Done,
        (Standing::Sound, ..) => Exit::Failed,
    };
    match reply.answer {
        Ok(result) if as_json => output::json(result)?,
        Ok(result) if matches!(exit, Exit::Done) => parts(&result).iter().try_for_each(|part| output::text(part))?,
        Ok(result) => tracing::error!("{}", parts(&result).join("\n")),
        Err(error) => {
            tracing::error!("{error}");
            if as_json {
                output::json(Object::default().with("error", error.0))?;
            }
        }
    }
    Ok(exit)
}

/// Text as it is, and anything else as its JSON.
fn parts(result: &Json) -> Vec<String> {
    let content = result.get("content");
    let as_text = |part: Json| part.get("text").and_then(|text| text.decode()).unwrap_or_else(|| part.to_string());
    let parts: Vec<_> = content.iter().filter_map(Json::as_array).flatten().map(as_text).collect();
    if parts.is_empty() { result.get("structuredContent").iter().map(Json::to_string).collect() } else { parts }
}
