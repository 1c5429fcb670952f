//! Turns a server's config into what is started: its pinned code, in its sandbox, with its secrets.

use std::collections::BTreeMap;
use std::sync::Arc;

use counterfoil_core::keys::PublicKey;
use counterfoil_sandbox::{Launch, Sandbox};

use super::wire::{Agent, Endpoint};
use super::{Failure, Server, Target};
use crate::code::{CodeError, CodePin, Depot, Runnable, Source};
use crate::config::{Embedded, Local, Transport};
use crate::plugin::PackageError;

pub enum Plan {
    Process { launch: Box<Launch>, code: Option<Box<Runnable>> },
    Remote(Arc<Endpoint>),
    Foreign(Arc<dyn Target>),
}

impl Plan {
    /// Whether the files that the process was started from are still those that were hashed.
    pub fn check_unchanged(&self, server: &Server) -> Result<(), Failure> {
        let Self::Process { code: Some(code), .. } = self else { return Ok(()) };
        code.check_unchanged().map_err(|error| server.code_failure(&error))
    }
}

impl Server {
    /// `code` is the pin to hold it to, if it has one.
    pub(super) async fn plan(&self, code: Option<&CodePin>) -> Result<Plan, Failure> {
        let local = match &self.config.transport {
            Transport::Stdio(local) => local,
            Transport::Http(remote) => return self.endpoint(remote).await.map(Plan::Remote),
            Transport::Agent(remote, card) => {
                return Ok(Plan::Foreign(Arc::new(Agent::new(self.endpoint(remote).await?, card.clone(), self)?)));
            }
            Transport::Embedded(Embedded(target)) => {
                let absent =
                    || Failure::NotSent("it is part of a program that embeds the gateway, and not of this one".into());
                return target.clone().map(Plan::Foreign).ok_or_else(absent);
            }
        };
        self.enforced().transpose().map_err(|error| Failure::NotSent(error.to_string()))?;
        let code = match code.cloned() {
            Some(pin) => Some(self.in_depot(local, move |depot, source| depot.verify(source, &pin)).await?),
            None if local.launch.sandbox.is_some() || local.is_plugin => {
                Some(self.in_depot(local, Depot::unpinned).await?)
            }
            None => None,
        };
        let mut launch =
            Launch { sandbox: local.launch.sandbox.clone().map(|grants| self.sandbox(grants)), ..local.launch.clone() };
        if let Some(code) = &code {
            code.apply_to(&mut launch);
            code.notes.clone_into(&mut self.notes.lock());
        }
        let mut env: BTreeMap<_, _> = std::mem::take(&mut launch.env).into_iter().collect();
        let (folder, masks) = (&self.config.folder, &self.host.masks);
        for (name, secret) in local.env.iter().filter(|(_, setting)| setting.plain().is_none()) {
            env.insert(name.into(), secret.fetch(name, folder, masks).await.map_err(Failure::NotSent)?.into());
        }
        for (stand_in, secret) in local.args.iter().filter(|(_, setting)| setting.plain().is_none()) {
            let secret = secret.fetch("", folder, masks).await.map_err(Failure::NotSent)?;
            launch.args.iter_mut().filter(|arg| *arg == stand_in).for_each(|arg| *arg = secret.as_str().into());
        }
        launch.env = env.into_iter().collect();
        Ok(Plan::Process { launch: launch.into(), code: code.map(Box::new) })
    }

    /// What the server's command means now. For a package, this installs the newest that it allows.
    pub(super) async fn pin_code(&self) -> Result<Option<CodePin>, Failure> {
        match self.config.local() {
            Some(local) => self.in_depot(local, Depot::pin).await.map(Some),
            None => Ok(None),
        }
    }

    async fn in_depot<T: Send + 'static>(
        &self,
        local: &Local,
        work: impl FnOnce(&Depot, &Source) -> Result<T, CodeError> + Send + 'static,
    ) -> Result<T, Failure> {
        let (depot, local, publishers) = (self.host.depot.clone(), local.clone(), self.host.publishers.read().clone());
        let outcome = tokio::task::spawn_blocking(move || work(&depot, &source(&local, &publishers))).await;
        outcome.or(Err(Failure::NotSent("it has been stopped".into())))?.map_err(|error| self.code_failure(&error))
    }

    fn code_failure(&self, error: &CodeError) -> Failure {
        match error {
            CodeError::Changed(_) => {
                Failure::Refused(format!("{error}. If you expected that, {}", self.how_to_accept()))
            }
            CodeError::Plugin(cause) if !matches!(cause, PackageError::Unreadable { .. }) => {
                Failure::Refused(cause.to_string())
            }
            _ => Failure::NotSent(self.host.masks.text(&error.to_string()).into()),
        }
    }

    fn sandbox(&self, grants: Sandbox) -> Sandbox {
        // Whoever could replace the gateway's executable would be outside the sandbox at its next start.
        let code = std::env::current_exe().into_iter().filter(|path| path.exists()).collect();
        Sandbox { code, hidden: self.host.hidden.read().clone(), home: self.folder.join("home"), ..grants }
    }
}

pub fn source<'a>(local: &'a Local, publishers: &'a [PublicKey]) -> Source<'a> {
    Source {
        launch: &local.launch,
        install_scripts: local.install_scripts,
        publishers: local.is_plugin.then_some(publishers),
    }
}
