//! `counterfoil plugin`.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use counterfoil::code::Runnable;
use counterfoil::config::inherited_environment;
use counterfoil::plugin::check::{CASES, Subject};
use counterfoil::plugin::{Executable, Package, PackageError, manifest_path};
use counterfoil_core::json::{Json, Object};
use counterfoil_core::keys::{PublicKey, SigningKey};
use counterfoil_core::period::Period;
use counterfoil_plugin::{Contract, Manifest, Teardown};
use counterfoil_sandbox::{Launch, Sandbox};
use serde_json::json;
use tempfile::TempDir;

use super::{Context, Exit, Mistake, key, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write PATH.manifest, which says what the plugin can do and how it behaves
    Sign {
        /// The publisher's key, from `key new`
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// The plugin's name [default: that of its file]
        #[arg(long)]
        id: Option<String>,
        /// The tools that it may be called for [default: all that it describes when it is started]
        #[arg(long, value_name = "TOOL")]
        capability: Vec<String>,
        #[command(flatten)]
        program: Program,
        #[command(flatten)]
        contract: Terms,
    },
    /// Check a plugin's signature and executable, and show its manifest
    Verify {
        /// The plugin's executable
        path: PathBuf,
        /// The publisher's public key, or its file [default: the config's `publishers`]
        #[arg(long, value_parser = key::public)]
        key: Option<PublicKey>,
    },
    /// Run the protocol's conformance cases against a plugin, which need not be signed
    Check(Program),
}

#[derive(clap::Args)]
pub struct Program {
    /// The plugin's executable
    path: PathBuf,
    /// Something that it may read. It runs in the sandbox, and may change nothing
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Run it unconfined
    #[arg(long, conflicts_with = "read")]
    no_sandbox: bool,
    /// Its arguments
    #[arg(last = true)]
    args: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Contract")]
pub struct Terms {
    /// How soon it is ready [default: 10s]
    #[arg(long, value_name = "DURATION")]
    startup: Option<Period>,
    /// How soon it answers a call [default: 1m]
    #[arg(long, value_name = "DURATION")]
    request: Option<Period>,
    /// How often it sends a heartbeat [default: 1s]
    #[arg(long, value_name = "DURATION")]
    heartbeat: Option<Period>,
    /// How long a silence means that it has hung [default: five heartbeats]
    #[arg(long, value_name = "DURATION")]
    grace: Option<Period>,
    /// How soon it is gone after Shutdown, or has completed a cancelled call [default: 3s]
    #[arg(long, value_name = "DURATION")]
    teardown: Option<Period>,
    /// The last part of that, between SIGTERM and SIGKILL [default: a third]
    #[arg(long, value_name = "DURATION")]
    kill_grace: Option<Period>,
    /// Kill it without asking it to leave
    #[arg(long)]
    kill_at_once: bool,
    /// The most calls that it is sent at once
    #[arg(long, value_name = "N", default_value_t = Contract::default().max_in_flight)]
    in_flight: usize,
    /// The largest control frame, which does not include payloads
    #[arg(long, value_name = "BYTES", default_value = "1MiB")]
    max_frame: bytesize::ByteSize,
}

pub async fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Sign { key, id, mut capability, program, contract } => {
            let (key, contract, executable) = (key::private(&key)?, contract.into(), Executable::load(&program.path)?);
            if capability.is_empty() {
                let (subject, _home) =
                    program.subject(executable.clone(), unsigned(&executable, Vec::new(), contract)?)?;
                capability =
                    subject.tool_names().await.context("it did not list its tools; name them with --capability")?;
            }
            let id = id.unwrap_or_else(|| program.path.file_stem().unwrap_or_default().to_string_lossy().into());
            let package = executable.signed(id, capability, contract, &key).map_err(usage)?;
            save(&package.manifest, &manifest_path(&program.path))?;
            show(&package, context.json)
        }
        Command::Verify { path, key } => {
            if key.is_none() && context.config_path().is_err() {
                Err(Mistake::Usage("there is no config to trust; name the publisher with --key".into()))?;
            }
            let trusted = key.map_or_else(|| context.config().map(|config| config.publishers), |key| Ok(vec![key]))?;
            show(&Package::verify(&path, &trusted).map_err(refusal)?, context.json)
        }
        Command::Check(program) => check(&program, context.json).await,
    }
}

async fn check(program: &Program, as_json: bool) -> Result<Exit> {
    let (executable, manifest) = match Package::unverified(&program.path) {
        Err(cause @ (PackageError::Unsigned(_) | PackageError::ChangedExecutable(_))) => {
            if matches!(cause, PackageError::ChangedExecutable(_)) {
                output::note("It has changed since it was signed, so its manifest is not used.");
            }
            let contract = Contract { heartbeat_interval_ms: 250, heartbeat_grace_ms: 1000, ..Contract::default() };
            let executable = Executable::load(&program.path)?;
            let (subject, _home) = program.subject(executable.clone(), unsigned(&executable, Vec::new(), contract)?)?;
            // If this fails, the first case says why.
            let manifest = unsigned(&executable, subject.tool_names().await.unwrap_or_default(), contract)?;
            (executable, manifest)
        }
        found => found.map_err(refusal)?,
    };
    let ((subject, _home), mut exit) = (program.subject(executable, manifest)?, Exit::Done);
    for (place, case) in CASES.iter().enumerate() {
        let error = subject.run(case).await.err().map(|error| error.to_string());
        if as_json {
            output::json(json!({"case": case.name, "demand": case.demand, "passed": error.is_none(), "error": error}))?;
        } else {
            output::line(format_args!(
                "{}  {:18}  {}",
                if error.is_none() { "pass" } else { "FAIL" },
                case.name,
                case.demand
            ))?;
            error
                .iter()
                .flat_map(|error| error.lines())
                .try_for_each(|line| output::line(format_args!("      {line}")))?;
        }
        exit = exit.max(if error.is_none() { Exit::Done } else { Exit::Failed });
        // Every other case needs the handshake.
        if place == 0 && error.is_some() {
            break;
        }
    }
    Ok(exit)
}

impl Program {
    /// Its home folder lasts for as long as that is held.
    fn subject(&self, executable: Executable, manifest: Manifest) -> Result<(Subject, TempDir)> {
        let (scratch, read) =
            (tempfile::tempdir()?, self.read.iter().map(std::path::absolute).collect::<Result<_, _>>()?);
        let mut launch = Launch {
            program: self.path.clone().into(),
            args: self.args.clone(),
            env: inherited_environment().collect(),
            folder: std::env::current_dir()?,
            sandbox: (!self.no_sandbox).then(|| Sandbox {
                read,
                home: scratch.path().join("home"),
                ..Sandbox::default()
            }),
        };
        Runnable::of_unverified(&executable, &launch)?.apply_to(&mut launch);
        Ok((Subject { launch, executable, manifest }, scratch))
    }
}

impl From<Terms> for Contract {
    fn from(terms: Terms) -> Self {
        let ms = |period: Option<Period>, usual| {
            period.map_or(usual, |it| it.duration().as_millis().try_into().unwrap_or(u64::MAX))
        };
        let usual = Self::default();
        let heartbeat_interval_ms = ms(terms.heartbeat, usual.heartbeat_interval_ms);
        let teardown_ms = ms(terms.teardown, usual.teardown_ms);
        Self {
            startup_ms: ms(terms.startup, usual.startup_ms),
            request_ms: ms(terms.request, usual.request_ms),
            heartbeat_interval_ms,
            heartbeat_grace_ms: ms(terms.grace, heartbeat_interval_ms.saturating_mul(5)),
            kill_grace_ms: ms(terms.kill_grace, teardown_ms / 3),
            max_in_flight: terms.in_flight,
            max_frame: terms.max_frame.as_u64().try_into().unwrap_or(usize::MAX),
            teardown: if terms.kill_at_once { Teardown::KillAtOnce } else { Teardown::GracefulThenKill },
            teardown_ms,
        }
    }
}

/// A manifest under a key that is thrown away, for a plugin that has none yet.
fn unsigned(executable: &Executable, mut capabilities: Vec<String>, contract: Contract) -> Result<Manifest> {
    capabilities.extend(capabilities.is_empty().then(|| "unknown".into()));
    let key = SigningKey::from_seed(rand::random())?;
    Ok(executable.clone().signed("unsigned".into(), capabilities, contract, &key).map_err(usage)?.manifest)
}

/// A gateway that is reading it sees the old one or the new.
fn save(manifest: &Manifest, path: &Path) -> Result<()> {
    let write = || {
        let draft = path.with_added_extension("new");
        std::fs::File::create(&draft)?.write_all(&manifest.encode()?)?;
        anyhow::Ok(std::fs::rename(draft, path)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn show(Package { manifest, publisher, .. }: &Package, as_json: bool) -> Result<Exit> {
    let fields = Object::default()
        .with("id", manifest.id.as_str())
        .with("publisher", publisher.to_string().as_str())
        .with("executable", hex::encode(manifest.executable).as_str())
        .with("capabilities", Json::of(&manifest.capabilities))
        .with("contract", Json::of(&manifest.contract));
    if as_json { output::json(fields) } else { output::fields(&fields) }?;
    Ok(Exit::Done)
}

fn usage(error: PackageError) -> Mistake {
    Mistake::Usage(error.to_string())
}

fn refusal(error: PackageError) -> anyhow::Error {
    match error {
        PackageError::Unreadable { .. } => anyhow::anyhow!("{error}"),
        _ => Mistake::Refused(error.to_string()).into(),
    }
}
