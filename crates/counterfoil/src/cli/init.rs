//! `counterfoil init`: shows a plan, asks, and says what came of it.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use counterfoil::config::Config;
use counterfoil::init::{self, Applied, Confinement, Places, Plan, Progress, Restored, Server};
use counterfoil_core::text::counted;
use serde_json::json;

use super::{Context, Exit, Mistake, output};

#[derive(clap::Args)]
pub struct Options {
    /// A client's config to import; may be repeated [default: your own, for each client that has one]
    #[arg(long, value_name = "FILE")]
    from: Vec<PathBuf>,
    /// Go ahead without asking
    #[arg(long, short)]
    yes: bool,
    /// Give the clients their servers back
    #[arg(long)]
    undo: bool,
}

struct Screen<'a> {
    places: &'a Places,
    /// If so, standard output is for records, and the words go to standard error.
    is_json: bool,
}

pub async fn run(context: &Context, Options { from, yes, undo }: Options) -> Result<Exit> {
    let named = context.config.as_ref().filter(|path| !path.is_empty()).map(PathBuf::from);
    let config = named.or_else(Config::default_path).context("there is no home folder; set HOME")?;
    let places = Places::find(&config)?;
    let screen = Screen { places: &places, is_json: context.json };
    if undo {
        return screen.undone(&init::undo(&places, &from)?);
    }
    let mut plan = Plan::make(&places, &from)?;
    for (path, error) in &plan.unread {
        let problem = format!("cannot import {}: {error:#}", places.short(path));
        if !from.is_empty() {
            return Err(Mistake::Usage(problem).into());
        }
        tracing::warn!("{problem}");
    }
    screen.plan(&plan)?;
    if plan.servers.is_empty() {
        return screen.outcome(&plan, &Applied::new());
    }
    if !yes && !is_agreed()? {
        screen.say("Nothing was changed.")?;
        return Ok(Exit::Failed);
    }
    let width = name_width(&plan);
    // A reader that has gone is no reason to stop half way.
    let applied = plan.apply(|progress| drop(screen.progress(progress, width))).await?;
    screen.outcome(&plan, &applied)
}

fn is_agreed() -> Result<bool> {
    if !io::stdin().is_terminal() {
        Err(Mistake::Usage("there is no terminal to ask on, so nothing was changed; to go ahead, add --yes".into()))?;
    }
    let mut answer = String::new();
    write!(io::stderr(), "Go ahead? [y/N] ")?;
    io::stdin().read_line(&mut answer)?;
    writeln!(io::stderr())?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

impl Screen<'_> {
    fn say(&self, text: impl Display) -> io::Result<()> {
        let text = output::visible_lines(&text.to_string());
        if self.is_json { writeln!(io::stderr(), "{text}") } else { writeln!(io::stdout(), "{text}") }
    }

    /// A name, and lines that hang beside it.
    fn row(&self, mark: char, name: &str, width: usize, text: &str) -> io::Result<()> {
        self.say(format_args!("{mark} {name:width$}  {}", text.replace('\n', &format!("\n{:1$}", "", width + 4))))
    }

    fn plan(&self, plan: &Plan) -> io::Result<()> {
        let width = name_width(plan);
        if !plan.servers.is_empty() {
            self.say("These servers move behind the gateway:\n")?;
            for server in &plan.servers {
                let clients = server.members.iter().map(|member| match label(plan, member.source) {
                    label if member.name == server.name => label.into(),
                    label => format!("{label} (as {:?})", member.name),
                });
                let (is_wide, reach) = self.reach(server);
                let text = format!("from {}\n{}", and(clients), reach.join("\n"));
                self.row(if is_wide { '!' } else { ' ' }, &server.name, width, &text)?;
            }
            self.say("")?;
        }
        if !plan.stays.is_empty() {
            self.say("These stay where they are:\n")?;
            for stay in &plan.stays {
                self.row(' ', &stay.name, width, &format!("in {}: {}", label(plan, stay.source), stay.reason))?;
            }
            self.say("")?;
        }
        if plan.servers.is_empty() {
            return Ok(());
        }
        let verb = if self.places.config.exists() { "Adds to" } else { "Writes" };
        self.say(format_args!("{verb:7} {} and its lock", self.places.short(&self.places.config)))?;
        plan.switching().try_for_each(|(_, it)| self.say(format_args!("Edits   {}", self.places.short(&it.path))))?;
        self.say("\nEach client keeps the tools that it has. All stay allowed, those that write too, until you tighten a rule.")?;
        for name in plan.shared_with_all() {
            self.say(format_args!("They also see the tools of {name}, which have no prefix for a rule to hide."))?;
        }
        self.say("")
    }

    /// What the server may reach, and whether that is more than it may need.
    fn reach(&self, server: &Server) -> (bool, Vec<String>) {
        let paths = |paths: &[PathBuf]| and(paths.iter().map(|path| self.places.short(path)));
        let (is_wide, mut lines) = match &server.confinement {
            _ if !server.is_new => (false, vec!["already in the config, whose sandbox and rules apply".into()]),
            None => (false, vec![format!("remote, at {}", server.host().unwrap_or_default())]),
            Some(Confinement::Unconfined(why)) => (true, vec![format!("no sandbox (sandbox = false): {why}")]),
            Some(Confinement::Sandbox(grants)) => {
                let granted = [("reads and writes", &grants.write), ("reads", &grants.read)];
                let granted = granted.iter().filter(|(_, it)| !it.is_empty());
                let files: Vec<_> = granted.map(|(verb, it)| format!("{verb} {}", paths(it))).collect();
                let files = if files.is_empty() { "none of your files".into() } else { files.join("; ") };
                let mut lines = match &grants.network {
                    Some(why) => vec![files, format!("reaches any host (network = true): {why}")],
                    None => vec![files + "; no network"],
                };
                lines.extend(
                    grants.is_guess.then(|| "it names no folder, so that is a guess; narrow it if you can".into()),
                );
                lines.extend(
                    grants.include_git().then(|| "that includes .git, and so every file ever committed".into()),
                );
                let has_home = grants.include_home(self.places);
                lines.extend(has_home.then(|| "that includes your whole home folder".into()));
                (grants.network.is_some() || grants.is_guess || has_home, lines)
            }
        };
        lines.extend(
            server
                .namesake
                .iter()
                .map(|name| format!("the config's {name} is run another way, so its rules do not cover this one")),
        );
        lines.extend(server.sampling.then(|| "may ask the client's model".into()));
        lines.extend(server.copied_data().map(|file| format!("its data is copied from {}", self.places.short(file))));
        match server.secrets() {
            0 => {}
            1 => lines.push("its secret moves to a private file".into()),
            many => lines.push(format!("its {many} secrets move to private files")),
        }
        (is_wide || server.namesake.is_some(), lines)
    }

    fn progress(&self, (server, outcome): Progress, width: usize) -> io::Result<()> {
        match outcome {
            Ok(tools) => self.row('✓', &server.name, width, &counted(tools, "tool")),
            Err(reason) => self.row('✗', &server.name, width, &format!("stays where it is: {reason}")),
        }
    }

    fn outcome(&self, plan: &Plan, applied: &Applied) -> Result<Exit> {
        let (mut switched, mut is_whole) = (Vec::new(), plan.unread.is_empty());
        for (source, outcome) in applied {
            match outcome {
                Ok(()) => switched.push(*source),
                Err(error) => {
                    tracing::error!("the file of {} was left as it is: {error:#}", label(plan, *source));
                    is_whole = false;
                }
            }
        }
        if self.is_json {
            records(plan, &switched)?;
        }
        if !switched.is_empty() {
            let clients = and(switched.iter().map(|source| label(plan, *source).into()));
            self.say(format_args!("\nDone. Restart {clients}, and every call gets a receipt.\n"))?;
            self.say("  counterfoil log           what your agents did")?;
            self.say("  counterfoil status        how the servers are doing")?;
            self.say("  counterfoil init --undo   put the clients back")?;
        } else if plan.stays.is_empty() && !plan.sources.iter().any(|source| source.has_gateway()) {
            self.say("Found no MCP servers. To import a project's, or another client's: counterfoil init --from FILE")?;
        } else if applied.is_empty() {
            self.say("Nothing to move, so nothing was changed.")?;
        }
        Ok(if is_whole { Exit::Done } else { Exit::Failed })
    }

    fn undone(&self, restored: &[Restored]) -> Result<Exit> {
        for Restored { path, label, servers, displaced } in restored {
            let file = self.places.short(path);
            match servers {
                Ok(servers) if self.is_json => output::json(json!({"file": path, "restored": servers}))?,
                Ok(servers) if servers.is_empty() => {
                    self.say(format_args!("✓ {label} no longer uses the gateway ({file})"))?
                }
                Ok(servers) => {
                    self.say(format_args!("✓ {label} has {} back ({file})", and(servers.iter().cloned())))?
                }
                Err(error) => tracing::error!("cannot restore {file}: {error:#}; mend it, and undo again"),
            }
            for (name, backup) in displaced {
                self.say(format_args!("  It keeps its newer {name}; the old one is in {}", self.places.short(backup)))?;
            }
        }
        if restored.is_empty() {
            self.say("Nothing to undo.")?;
        } else if restored.iter().any(|it| it.servers.is_ok()) {
            self.say("\nRestart them to finish. Counterfoil's config, secrets and log are kept.")?;
        }
        Ok(if restored.iter().all(|it| it.servers.is_ok()) { Exit::Done } else { Exit::Failed })
    }
}

/// One for each entry of each client.
fn records(plan: &Plan, switched: &[usize]) -> io::Result<()> {
    let record = |index: usize, entry: &str, server: Option<&str>, reason: Option<&str>| {
        let (file, agent) = plan.sources.get(index).map(|source| (&source.path, &source.agent)).unzip();
        output::json(json!({"file": file, "agent": agent, "entry": entry, "server": server, "reason": reason}))
    };
    for server in &plan.servers {
        for member in &server.members {
            match switched.contains(&member.source) {
                true => record(member.source, &member.name, Some(&server.name), None)?,
                false => record(member.source, &member.name, None, Some("the client's file could not be edited"))?,
            }
        }
    }
    plan.stays.iter().try_for_each(|stay| record(stay.source, &stay.name, None, Some(&stay.reason)))
}

fn label<'a>(plan: &'a Plan, source: usize) -> &'a str {
    plan.sources.get(source).map_or("", |source| &source.label)
}

fn name_width(plan: &Plan) -> usize {
    let names = plan.servers.iter().map(|server| &server.name).chain(plan.stays.iter().map(|stay| &stay.name));
    names.map(|name| name.chars().count()).max().unwrap_or_default()
}

/// "a, b and c".
fn and(items: impl Iterator<Item = String>) -> String {
    match items.collect::<Vec<_>>().as_slice() {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        one => one.concat(),
    }
}
