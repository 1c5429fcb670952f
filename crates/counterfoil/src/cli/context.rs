//! The options that every command takes, and what they lead to.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use counterfoil::config::Config;
use counterfoil::gateway::{Access, Caller, Denial, Gateway, OpenError};
use counterfoil::mcp::Dialect;
use counterfoil::state::{State, new_secret};
use counterfoil_core::digest::Digest;
use counterfoil_core::token::{Proof, Token, check_agent_name};
use counterfoil_store::{MissingCheckpoint, Store};
use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};
use uuid::Uuid;

use super::{Exit, Mistake, key};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Context {
    /// The config file [default: counterfoil/counterfoil.toml in the user's config folder]
    #[arg(long, global = true, env = "COUNTERFOIL_CONFIG", value_name = "FILE")]
    pub config: Option<OsString>,
    /// Who a local caller acts as [default: local]; in `log`, whose calls to show
    #[arg(long, global = true, value_name = "NAME", value_parser = check_agent_name)]
    pub agent: Option<String>,
    /// Print JSON, one object to a line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Context {
    pub fn agent(&self) -> &str {
        self.agent.as_deref().unwrap_or("local")
    }

    pub fn config_path(&self) -> Result<PathBuf> {
        match (self.config.as_ref().filter(|path| !path.is_empty()), Config::default_path()) {
            (Some(path), _) => Ok(path.into()),
            (None, Some(path)) if path.exists() => Ok(path),
            (None, path) => Err(Mistake::Usage(format!(
                "there is no config at {}; write one, name one with --config, \
                 or wrap one server without any: counterfoil serve -- COMMAND",
                path.unwrap_or_default().display()
            )))?,
        }
    }

    pub fn config(&self) -> Result<Config> {
        Ok(Config::load(&self.config_path()?)?)
    }

    /// For a command that is of use with no servers and no rules.
    pub fn config_if_any(&self) -> Result<Config> {
        match self.config_path() {
            Ok(path) => Ok(Config::load(&path)?),
            Err(_) => Ok(Config { path: None, ..Config::parse("", "counterfoil.toml".as_ref())? }),
        }
    }

    pub fn state_folder(&self) -> Result<PathBuf> {
        State::default_folder().context("there is no home folder; set COUNTERFOIL_HOME")
    }

    pub fn state(&self) -> Result<State> {
        Ok(State::open(&self.state_folder()?)?)
    }

    pub fn store(&self) -> Result<Store> {
        self.state()?.open_store(MissingCheckpoint::Refuse).context("cannot open the log")
    }

    pub fn gateway(&self, config: Config) -> Result<Arc<Gateway>> {
        Gateway::open(config, self.state()?).map_err(|error| match error {
            OpenError::Lock(_) => Mistake::Usage(error.to_string()).into(),
            OpenError::Store(_) => anyhow::anyhow!("{error}"),
        })
    }

    /// Runs a command on a gateway of its own, which is closed however the command ends.
    pub async fn with_gateway(&self, command: impl AsyncFnOnce(&Arc<Gateway>) -> Result<Exit>) -> Result<Exit> {
        self.with_gateway_of(self.config()?, command).await
    }

    pub async fn with_gateway_of(
        &self,
        config: Config,
        command: impl AsyncFnOnce(&Arc<Gateway>) -> Result<Exit>,
    ) -> Result<Exit> {
        let (gateway, interrupted) = (self.gateway(config)?, stop_signal()?);
        let outcome = tokio::select! {
            outcome = command(&gateway) => outcome,
            () = interrupted => Err(anyhow::anyhow!("interrupted")),
        };
        gateway.close().await;
        outcome
    }

    /// `call` is what a proof of possession is to be for.
    pub async fn with_access(
        &self,
        credentials: &Credentials,
        call: Option<Digest>,
        command: impl AsyncFnOnce(Access) -> Result<Exit>,
    ) -> Result<Exit> {
        self.with_gateway(async |gateway| {
            let caller = self.caller(gateway, credentials, call).await?;
            // A call is refused in the pipeline, where it gets its receipt.
            if call.is_none() {
                check(gateway, &caller)?;
            }
            command(gateway.access(caller, Dialect::default(), None)?).await
        })
        .await
    }

    pub async fn caller(&self, gateway: &Gateway, credentials: &Credentials, call: Option<Digest>) -> Result<Caller> {
        let Some(token) = credentials.token.as_deref().map(str::trim) else {
            return Ok(Caller::local(self.agent()).in_run(credentials.run));
        };
        let bound = Token::read_unverified(token).ok().filter(|token| token.holder().is_some());
        let prove = |(bound, path): (Token, &PathBuf)| {
            let (audience, key) = (&bound.last().audience, key::private(path)?);
            anyhow::Ok(Proof::sign(token, Proof::WITHOUT_HTTP, audience, call, new_secret(), Timestamp::now(), &key))
        };
        let proof = bound.zip(credentials.key.as_ref()).map(prove).transpose()?;
        Ok(gateway.authenticate_without_http(token, proof.as_deref()).await.map_err(refusal)?.in_run(credentials.run))
    }
}

#[derive(clap::Args, Default)]
pub struct Credentials {
    /// Act as this token's agent, within what it grants
    #[arg(long, env = "COUNTERFOIL_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The key of the token's holder
    #[arg(long, value_name = "FILE", env = "COUNTERFOIL_KEY")]
    pub key: Option<PathBuf>,
    /// Act within this run
    #[arg(long, value_name = "ID", env = "COUNTERFOIL_RUN")]
    pub run: Option<Uuid>,
}

/// Whether the caller, and the run that it is tied to, are fit to begin with.
pub fn check(gateway: &Gateway, caller: &Caller) -> Result<()> {
    gateway.check(caller).map_err(refusal)?;
    gateway.innermost_tie(caller).map(|run| gateway.resume(caller, run)).transpose()?;
    Ok(())
}

fn refusal(denial: Denial) -> anyhow::Error {
    match denial {
        Denial::Token(error) => Mistake::Refused(error.to_string()).into(),
        Denial::Store(error) => error.into(),
    }
}

/// Listens from now on, though it is awaited later.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}
