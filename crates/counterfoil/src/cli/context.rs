//! The options that every command takes, and what they lead to.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use counterfoil::config::Config;
use counterfoil::gateway::{Access, Caller, Gateway, OpenError, check_agent_name};
use counterfoil::mcp::Dialect;
use counterfoil::state::State;
use tokio::signal::unix::{SignalKind, signal};

use super::{Exit, Mistake};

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

    pub fn state_folder(&self) -> Result<PathBuf> {
        State::default_folder().context("there is no home folder; set COUNTERFOIL_HOME")
    }

    pub fn state(&self) -> Result<State> {
        Ok(State::open(&self.state_folder()?)?)
    }

    pub fn gateway(&self, config: Config) -> Result<Arc<Gateway>> {
        Gateway::open(config, self.state()?).map_err(|error| match error {
            OpenError::Lock(_) => Mistake::Usage(error.to_string()).into(),
            OpenError::Store(_) => anyhow::anyhow!("{error}"),
        })
    }

    /// Runs a command on a gateway of its own, which is closed however the command ends.
    pub async fn with_gateway(&self, command: impl AsyncFnOnce(&Arc<Gateway>) -> Result<Exit>) -> Result<Exit> {
        let (gateway, interrupted) = (self.gateway(self.config()?)?, stop_signal()?);
        let outcome = tokio::select! {
            outcome = command(&gateway) => outcome,
            () = interrupted => Err(anyhow::anyhow!("interrupted")),
        };
        gateway.close().await;
        outcome
    }

    pub async fn with_access(
        &self,
        token: Option<&str>,
        command: impl AsyncFnOnce(Access) -> Result<Exit>,
    ) -> Result<Exit> {
        self.with_gateway(async |gateway| {
            let caller = match token {
                Some(token) => {
                    gateway.authenticate(token.trim()).map_err(|error| Mistake::Refused(error.to_string()))?
                }
                None => Caller::local(self.agent()),
            };
            command(gateway.access(caller, Dialect::default(), None)?).await
        })
        .await
    }
}

/// Listens from now on, though it is awaited later.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}
