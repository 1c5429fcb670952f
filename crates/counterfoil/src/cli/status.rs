//! `counterfoil status`.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use counterfoil::gateway::Access;
use counterfoil::mcp::List;
use counterfoil::target::{Instance, Patience, Report};
use serde_json::json;

use super::{Context, Exit, output};

pub async fn run(context: &Context) -> Result<Exit> {
    let command = async |access: Access| {
        let mut starting = pin!(access.servers(Patience::Full));
        let servers = match tokio::time::timeout(Duration::from_secs(5), &mut starting).await {
            Ok(servers) => servers,
            Err(_) => {
                tracing::warn!("a server is slow to start; waiting for it, up to limits.start_timeout");
                starting.await
            }
        };
        if !context.json {
            output::line(format_args!("Config  {}", context.config_path()?.display()))?;
            output::line(format_args!("State   {}", context.state()?.folder().display()))?;
            output::line("Servers run unconfined and unpinned.")?;
        }
        servers.iter().try_for_each(|server| show(server, context.json))?;
        Ok(if servers.iter().all(|server| server.is_known(List::Tools)) { Exit::Done } else { Exit::Failed })
    };
    context.with_access(None, command).await
}

fn show(server: &Instance, as_json: bool) -> std::io::Result<()> {
    let Report { hello, failure, problems, stderr } = server.report();
    let (name, tools, version) = (server.name(), server.items(List::Tools).len(), hello.map(|it| it.version.clone()));
    let state = match (&failure, server.is_known(List::Tools)) {
        (None, true) => "ready",
        (None, false) if problems.is_empty() => "not answering",
        _ => "failed",
    };
    if as_json {
        return output::json(json!({
            "server": name, "state": state, "protocol": version, "tools": tools,
            "error": failure, "problems": problems, "stderr": stderr,
        }));
    }
    output::line("")?;
    let detail = version.map(|version| format!(", {tools} tools, MCP {version}")).unwrap_or_default();
    output::line(format_args!("{name}: {state}{detail}"))?;
    // A failure quotes the last words itself.
    let last_words = stderr.iter().filter(|_| failure.is_none()).map(|line| format!("stderr: {line}"));
    let notes = failure.iter().chain(&problems).flat_map(|note| note.lines()).map(String::from).chain(last_words);
    notes.into_iter().try_for_each(|note| output::line(format_args!("  {note}")))
}
