//! `counterfoil lock`.

use anyhow::Result;
use counterfoil::lock::Change;
use counterfoil::mcp::List;
use counterfoil::target::{Failure, Locked, Server, Update};
use counterfoil_core::text::counted;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::{Context, Exit, Mistake, output};

const AT_ONCE: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    /// Show what has changed, in this server or in all, and accept it
    #[arg(long, value_name = "SERVER", num_args = 0..=1)]
    update: Option<Option<String>>,
}

pub async fn run(context: &Context, options: Options) -> Result<Exit> {
    let (update, only) = options.update.map_or((Update::No, None), |only| (Update::Yes, only));
    let command = async |gateway: &std::sync::Arc<counterfoil::gateway::Gateway>| {
        let mut servers = gateway.servers();
        servers.retain(|server| server.config.pin && only.as_ref().is_none_or(|name| *name == server.config.name));
        if let (Some(name), []) = (&only, &servers[..]) {
            return Err(Mistake::Usage(format!("the config has no server `{name}` that is pinned")).into());
        }
        let (mut exit, lock) = (Exit::Done, async |server: &std::sync::Arc<Server>| server.lock(update).await);
        let mut outcomes = stream::iter(&servers).map(lock).buffered(AT_ONCE).zip(stream::iter(&servers));
        while let Some((outcome, server)) = outcomes.next().await {
            exit = exit.max(match outcome {
                Ok(locked) => show(server, &locked, update, context.json)?,
                Err(failure) => {
                    tracing::error!("{}: {failure}", server.config.name);
                    if matches!(failure, Failure::Refused(_)) { Exit::Refused } else { Exit::Failed }
                }
            });
            server.notes.lock().iter().for_each(|note| tracing::warn!("{}: {note}", server.config.name));
        }
        gateway.tidy_lock(update == Update::Yes && only.is_none())?;
        Ok(exit)
    };
    context.with_gateway(command).await
}

fn show(server: &Server, Locked { pin, is_new, changes }: &Locked, update: Update, as_json: bool) -> Result<Exit> {
    let is_held = update == Update::No && changes.iter().any(|change| change.how != "removed");
    let state = match () {
        () if *is_new => "pinned",
        () if is_held => "changed",
        () if changes.is_empty() || update == Update::No => "unchanged",
        () => "updated",
    };
    let (name, tools) = (&server.config.name, pin.offer.list(List::Tools).len());
    if as_json {
        output::json(json!({"server": name, "state": state, "tools": tools, "changes": changes}))?;
    } else {
        output::line(format_args!("{name}: {state}, {}", counted(tools, "tool")))?;
        for Change { what, how, diff } in changes {
            output::line(format_args!("  {what}, {how}"))?;
            diff.iter().try_for_each(|line| output::line(format_args!("    {line}")))?;
        }
    }
    if is_held {
        tracing::warn!("{name}: nothing was accepted; to accept it, {}", server.how_to_accept());
    }
    Ok(if is_held { Exit::Refused } else { Exit::Done })
}
