//! `counterfoil tools` and `counterfoil call`.

use std::io::Read;

use anyhow::Result;
use counterfoil::gateway::{Call, Reply, Standing};
use counterfoil::mcp::List;
use counterfoil::target::Patience;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::receipt::Outcome;
use counterfoil_core::rules::Decision;
use counterfoil_core::text::clip;

use super::{Context, Exit, Mistake, output};

#[derive(clap::Args)]
pub struct ListOptions {
    /// Act as this token's agent, within what it grants
    #[arg(long, env = "COUNTERFOIL_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

#[derive(clap::Args)]
pub struct Options {
    tool: String,
    /// The arguments, as a JSON object; `-` reads them from standard input
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    #[command(flatten)]
    caller: ListOptions,
}

pub async fn list(context: &Context, options: ListOptions) -> Result<Exit> {
    let command = async |access: counterfoil::gateway::Access| {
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
    context.with_access(options.token.as_deref(), command).await
}

pub async fn run(context: &Context, options: Options) -> Result<Exit> {
    let mut text = options.arguments;
    if text == "-" {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes)?;
        text = counterfoil::files::decode(&bytes).map_err(|error| Mistake::Usage(format!("the arguments: {error}")))?;
    }
    let arguments = Json::parse(text).map_err(|error| Mistake::Usage(format!("the arguments are {error}")))?;
    let command = async |access: counterfoil::gateway::Access| {
        show(access.call(Call::tool(&options.tool, arguments)).await, context.json)
    };
    context.with_access(options.caller.token.as_deref(), command).await
}

fn show(reply: Reply, as_json: bool) -> Result<Exit> {
    let exit = match (reply.standing, reply.outcome, reply.receipt) {
        (_, _, None) => Exit::Failed,
        (Standing::Invalid, ..) => Exit::Usage,
        (Standing::Refused, ..) => Exit::Refused,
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
