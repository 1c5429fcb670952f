//! `counterfoil status`: each server, and for each problem the line that mends it.

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use counterfoil::gateway::Access;
use counterfoil::mcp::List;
use counterfoil::target::{Instance, Patience, Report, Server};
use counterfoil_core::json::Json;
use counterfoil_core::terms::ALL_CALLS;
use counterfoil_core::text::counted;
use counterfoil_sandbox::{Network, Sandbox};
use serde::Serialize;

use super::{Context, Exit, output};

#[derive(Serialize)]
struct Status {
    server: String,
    state: &'static str,
    protocol: Option<String>,
    tools: usize,
    pinned: bool,
    /// What is enforced, as receipts put it.
    sandbox: Option<String>,
    reach: Vec<String>,
    error: Option<String>,
    held: Vec<String>,
    blocked: Vec<String>,
    problems: Vec<String>,
    notes: Vec<String>,
    stderr: Vec<String>,
}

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
        }
        if context.store()?.standing()?.has_ended(ALL_CALLS) {
            tracing::warn!("{}", super::stop::STOPPED);
        }
        let statuses: Vec<_> = servers.iter().map(|server| Status::of(server)).collect();
        for status in &statuses {
            if context.json { output::json(Json::of(status)) } else { status.show() }?;
        }
        Ok(if statuses.iter().all(|status| status.state == "ready") { Exit::Done } else { Exit::Failed })
    };
    context.with_access(&Default::default(), None, command).await
}

impl Status {
    fn of(instance: &Instance) -> Self {
        let (server, Report { hello, failure, mut problems, stderr }) = (instance.server(), instance.report());
        let state = match (&failure, instance.is_live(List::Tools)) {
            (None, true) => "ready",
            (None, false) if problems.is_empty() => "not answering",
            _ => "failed",
        };
        let sighted = server.sightings.held().offer;
        let held: Vec<_> = sighted.tools.iter().chain(&sighted.prompts).filter_map(|text| text.name()).collect();
        let unmentioned = |name: &&String| !problems.iter().any(|problem| problem.contains(&format!("`{name}`")));
        if let Some(name) = held.iter().find(unmentioned) {
            problems
                .push(format!("a running gateway has held `{name}`; to see and accept, {}", server.how_to_accept()));
        }
        let (sandbox, mut blocked) = (server.config.sandbox(), Vec::new());
        if let Some(sandbox) = sandbox {
            blocked = blocked_hosts(server, sandbox);
            problems.extend(network_fix(server, sandbox, &blocked));
            problems.extend(stderr.iter().rev().find_map(|line| read_fix(server, sandbox, line)));
        }
        let gaps = server.enforced().and_then(Result::ok).map(|enforced| enforced.gaps()).unwrap_or_default();
        Self {
            server: instance.name().into(),
            protocol: hello.map(|hello| hello.version.clone()),
            tools: instance.items(List::Tools).len(),
            pinned: server.pin().is_some(),
            sandbox: server.confinement(),
            reach: sandbox.map(reach).unwrap_or_default(),
            error: failure.map(|failure| failure.to_string()),
            notes: server.notes.lock().iter().cloned().chain(gaps).collect(),
            state,
            held,
            blocked,
            problems,
            stderr,
        }
    }

    fn show(&self) -> std::io::Result<()> {
        let running = self.protocol.as_ref().filter(|_| self.error.is_none());
        let family = |version: &str| if version.starts_with(char::is_numeric) { "MCP " } else { "" };
        let detail =
            running.map(|it| format!(", {}, {}{it}", counted(self.tools, "tool"), family(it))).unwrap_or_default();
        output::line("")?;
        output::line(format_args!(
            "{}: {}{detail}, {}",
            self.server,
            self.state,
            if self.pinned { "pinned" } else { "not pinned" }
        ))?;
        // A failure quotes the last words itself.
        let stderr = if self.error.is_none() { &self.stderr[..] } else { &[] };
        let groups = [
            ("sandbox", self.sandbox.as_slice()),
            ("may", &self.reach),
            ("error", self.error.as_slice()),
            ("problem", &self.problems),
            ("note", &self.notes),
            ("stderr", stderr),
        ];
        for (label, texts) in groups {
            for (label, line) in
                texts.iter().flat_map(|text| [label].into_iter().chain(std::iter::repeat("")).zip(text.lines()))
            {
                output::line(format_args!("  {label:8} {line}"))?;
            }
        }
        Ok(())
    }
}

fn reach(sandbox: &Sandbox) -> Vec<String> {
    let files = [("read", &sandbox.read), ("write", &sandbox.write)];
    let files =
        files.into_iter().flat_map(|(verb, paths)| paths.iter().map(move |path| format!("{verb} {}", path.display())));
    let network = match &sandbox.network {
        Network::Off => Vec::new(),
        Network::Hosts(rules) => rules.iter().map(|rule| format!("connect to {rule}")).collect(),
        Network::Open => vec!["connect anywhere".into()],
    };
    files.chain(network).collect()
}

fn granted_hosts(sandbox: &Sandbox) -> Vec<String> {
    if let Network::Hosts(rules) = &sandbox.network {
        rules.iter().map(ToString::to_string).collect()
    } else {
        Vec::new()
    }
}

/// Those that have not been granted since.
fn blocked_hosts(server: &Server, sandbox: &Sandbox) -> Vec<String> {
    let granted = granted_hosts(sandbox);
    let blocked = server.sightings.blocked_hosts().into_iter();
    blocked.filter(|host| sandbox.network != Network::Open && !granted.contains(host)).collect()
}

fn network_fix(server: &Server, sandbox: &Sandbox, blocked: &[String]) -> Option<String> {
    let line = grant_line(server, "network", [&granted_hosts(sandbox), blocked].concat());
    (!blocked.is_empty()).then(|| format!("it was blocked from {}. To allow that, {line}", blocked.join(", ")))
}

/// The kernel does not report a refused file, but a server that fails on one usually names it.
fn read_fix(server: &Server, sandbox: &Sandbox, line: &str) -> Option<String> {
    let signs = ["EACCES", "ENOENT", "Permission denied", "No such file", "Cannot find module", "Cannot access"];
    let is_granted = |path: &Path| sandbox.read.iter().chain(&sandbox.write).any(|grant| path.starts_with(grant));
    let is_withheld =
        |path: &&str| path.len() > 1 && path.starts_with('/') && Path::new(path).exists() && !is_granted(path.as_ref());
    let words = line.split_whitespace().map(|word| word.trim_end_matches([':', ',', '.']));
    let path = line
        .split(['\'', '"'])
        .chain(words)
        .find(is_withheld)
        .filter(|_| signs.iter().any(|sign| line.contains(sign)))?;
    let paths = sandbox.read.iter().map(|path| path.display().to_string()).chain([path.into()]).collect();
    Some(format!("it seems to need {path}. To allow that, {}", grant_line(server, "read", paths)))
}

fn grant_line(server: &Server, key: &str, values: Vec<String>) -> String {
    format!("set this in the `sandbox` of `{}`:\n  {key} = {}", server.config.name, toml::Value::from(values))
}
