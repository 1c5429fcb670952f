//! Puts a server into the lock: on first use, or by a survey of what it offers to different clients.

use std::sync::Arc;

use counterfoil_core::json::Json;
use serde_json::json;

use super::connection::Connection;
use super::supervisor::Supervisor;
use super::{Failure, Server, launcher, pages};
use crate::code::CodePin;
use crate::config::{Remote, Transport};
use crate::lock::{Change, ClientKind, Held, Offer, Pin, Text, mentions_time_zone};
use crate::mcp::{Dialect, List, Version};

/// Past this many, a pin that was made on first use stops making allowances for new kinds of client.
const MAX_CLIENT_KINDS: usize = 8;

/// Whether changes to a server that is pinned already are accepted.
#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    No,
    Yes,
}

pub struct Locked {
    pub pin: Arc<Pin>,
    /// It was not in the lock, or the config has come to name other code.
    pub is_new: bool,
    /// How it differs from its last pin. They have been accepted if an update was asked for.
    pub changes: Vec<Change>,
}

impl Server {
    /// Its entry in the lock, unless that is for something that the config no longer names.
    pub fn pin(&self) -> Option<Arc<Pin>> {
        self.host.lock.get(&self.config.name).filter(|pin| self.config.pin && self.is_pinned_by(pin))
    }

    fn is_pinned_by(&self, pin: &Pin) -> bool {
        match &self.config.transport {
            Transport::Stdio(local) => pin.code.as_ref().is_some_and(|code| code.is_for(&launcher::source(local, &[]))),
            _ => pin.code.is_none() && pin.origin == self.config.remote().map(Remote::origin),
        }
    }

    pub fn how_to_accept(&self) -> String {
        let name = shlex::try_quote(&self.config.name).unwrap_or_default();
        format!("run `counterfoil lock --update {name}`")
    }

    /// The pin to start it by. Without one, its code as it is now, to be pinned once it has answered.
    pub(super) async fn pin_to_start_by(&self) -> Result<(Option<Arc<Pin>>, Option<CodePin>), Failure> {
        if !self.config.pin {
            return Ok((None, None));
        }
        self.host.lock.refresh().map_err(|error| Failure::NotSent(error.to_string()))?;
        match self.pin() {
            Some(pin) => Ok((Some(pin.clone()), pin.code.clone())),
            None if self.host.lock.is_frozen => Err(Failure::Refused(
                "it is not in the lock, and --locked forbids adding it; run `counterfoil lock`".into(),
            )),
            None => Ok((None, self.first_code().await?)),
        }
    }

    /// Kept between attempts to start it, as finding it may take an install.
    async fn first_code(&self) -> Result<Option<CodePin>, Failure> {
        let mut code = self.first_code.lock().await;
        if code.is_none() {
            *code = self.pin_code().await?;
        }
        Ok(code.clone())
    }

    /// Pins what this connection offers. No second process is started, so nothing is slower or run twice.
    pub(super) async fn pin_on_first_use(
        &self,
        connection: &Arc<Connection>,
        code: Option<CodePin>,
    ) -> Result<Arc<Pin>, Failure> {
        // Only an MCP server is told who its client is.
        let seen_with =
            Vec::from_iter(connection.wire.target().is_none().then(|| ClientKind::of(connection.dialect())));
        let pin = self.save(Pin { seen_with, ..self.observe(connection, code.clone()).await? }, None).await?;
        if pin.code != code {
            return Err(Failure::NotSent("another process has just pinned other code for it".into()));
        }
        tracing::info!("{}: pinned on first use, with {} tools", self.config.name, pin.offer.tools.len());
        Ok(pin)
    }

    /// `counterfoil lock`, for this server.
    pub async fn lock(self: &Arc<Self>, update: Update) -> Result<Locked, Failure> {
        let old = self.pin();
        let code = match (&old, update) {
            (Some(old), Update::No) => old.code.clone(),
            _ => self.pin_code().await?,
        };
        let mut new = self.survey(code.as_ref()).await?;
        let Some(mut old) = old else {
            return Ok(Locked { pin: self.save(new, None).await?, is_new: true, changes: Vec::new() });
        };
        if let Some(widened) = self.widen(&old, Some(&new)).await? {
            old = widened;
        }
        let Held { client, offer: held } = self.sightings.held();
        if let Some(client) = client.filter(|_| !held.is_empty()) {
            new.add_variants(&self.probe(client.dialect(), code.as_ref()).await?.offer);
        }
        // A tool that appears only after some call is in no survey.
        for mut unseen in [held, old.variants.clone()] {
            unseen.instructions.clear();
            unseen.tools.retain(|tool| new.definitions(List::Tools).all(|seen| seen.name() != tool.name()));
            unseen.prompts.retain(|prompt| new.definitions(List::Prompts).all(|seen| seen.name() != prompt.name()));
            new.add_variants(&unseen);
        }
        let changes = Change::between(&old, &new);
        if update == Update::No {
            return Ok(Locked { pin: old, is_new: false, changes });
        }
        let pin = self.save(new, Some(&old)).await?;
        self.sightings.edit_held(|held| *held = Held::default());
        Ok(Locked { pin, is_new: false, changes })
    }

    /// A pin made on first use knows one kind of client. If the server still offers that kind just
    /// what is pinned, then the further items that it offers other kinds are no change, and are added.
    pub(super) async fn widen(self: &Arc<Self>, pin: &Pin, survey: Option<&Pin>) -> Result<Option<Arc<Pin>>, Failure> {
        let Some(first) = pin.seen_with.first().filter(|_| !self.host.lock.is_frozen) else { return Ok(None) };
        if survey.is_some_and(|survey| survey.code != pin.code)
            || !pin.covers(&self.probe(first.dialect(), pin.code.as_ref()).await?.offer)
        {
            return Ok(None);
        }
        let survey = match survey {
            Some(survey) => survey.clone(),
            None => self.survey(pin.code.as_ref()).await?,
        };
        let mut known = Pin { seen_with: Vec::new(), ..pin.clone() };
        [&survey.offer, &survey.variants].into_iter().for_each(|offer| known.add_new_names(offer));
        if known.variants != pin.variants {
            tracing::warn!("{}: added to the lock what it offers only to some clients", self.config.name);
        }
        // The plainest client's offer is what any client is shown before the server starts.
        let mut widened =
            if known.covers(&survey.offer) { Pin { variants: Offer::default(), ..survey } } else { known.clone() };
        [&known.offer, &known.variants].into_iter().for_each(|offer| widened.add_variants(offer));
        self.save(widened, Some(pin)).await.map(Some)
    }

    /// From now on, anything new that this kind of client is offered is a change.
    pub(super) async fn note_seen_with(&self, pin: &Pin, client: ClientKind) -> Result<Arc<Pin>, Failure> {
        let mut seen_with = [&pin.seen_with[..], &[client]].concat();
        if seen_with.len() > MAX_CLIENT_KINDS {
            seen_with.clear();
        }
        self.save(Pin { seen_with, ..pin.clone() }, Some(pin)).await
    }

    /// What it offers the plainest client and the ablest. One at a time, as it may not bear a twin.
    async fn survey(self: &Arc<Self>, code: Option<&CodePin>) -> Result<Pin, Failure> {
        let capabilities = json!({
            "elicitation": {"form": {}, "url": {}},
            "roots": {"listChanged": true},
            "sampling": {"tools": {}},
            "tasks": {"requests": {"elicitation": {"create": {}}, "sampling": {"createMessage": {}}}},
        });
        let ablest = Dialect { version: Version::STATELESS, capabilities: capabilities.into(), info: None };
        let mut pin = self.probe(Dialect::default(), code).await?;
        pin.add_variants(&self.probe(ablest, code).await?.offer);
        Ok(pin)
    }

    async fn probe(self: &Arc<Self>, dialect: Dialect, code: Option<&CodePin>) -> Result<Pin, Failure> {
        let supervisor = Supervisor::new(self.clone(), dialect, Arc::default(), Arc::default());
        let observe = |connection| async move { self.observe(&connection, code.cloned()).await };
        Ok(supervisor.live(code, observe).await?.0)
    }

    async fn observe(&self, connection: &Arc<Connection>, code: Option<CodePin>) -> Result<Pin, Failure> {
        let definitions = async |list| {
            let items =
                connection.supervisor.within_start_timeout(pages::fetch(list, connection, &mut Vec::new())).await?;
            Ok::<_, Failure>(items.iter().map(|item| Text(item.definition.to_json())).collect::<Vec<_>>())
        };
        let (hello, tools) = (connection.hello(), definitions(List::Tools).await?);
        let instructions = hello.instructions.iter().map(|text| Text(Json::of(text))).collect();
        Ok(Pin {
            origin: self.config.remote().map(Remote::origin),
            protocol: hello.version.clone(),
            capabilities: Text(hello.capabilities.to_json()),
            time_zone: tools.iter().any(|tool| mentions_time_zone(&tool.0)).then(|| self.time_zone()).flatten(),
            seen_with: Vec::new(),
            // Prompts that cannot be listed cost only themselves: they are held when they appear.
            offer: Offer { instructions, tools, prompts: definitions(List::Prompts).await.unwrap_or_default() },
            variants: Offer::default(),
            code,
        })
    }

    /// The zone that a local server finds itself in.
    pub(super) fn time_zone(&self) -> Option<String> {
        let chosen = self.config.local()?.launch.env.iter().find(|(name, _)| name == "TZ");
        let system = || jiff::tz::TimeZone::system().iana_name().unwrap_or("UTC").into();
        Some(chosen.map_or_else(system, |(_, zone)| zone.to_string_lossy().into()))
    }

    /// Returns the pin that is then in the lock, which is another process's if that was quicker.
    async fn save(&self, pin: Pin, replaced: Option<&Pin>) -> Result<Arc<Pin>, Failure> {
        let (host, name) = (self.host.clone(), self.config.name.clone());
        // An entry for code that the config no longer names makes way.
        let outdated = replaced.cloned().map(Arc::new).or(host.lock.get(&name).filter(|old| !self.is_pinned_by(old)));
        let write = move || {
            host.lock.edit(|pins| {
                if pins.get(&name).is_none_or(|old| Some(old) == outdated.as_ref()) {
                    pins.insert(name, pin.into());
                }
            })
        };
        let written = tokio::task::spawn_blocking(write).await.map_err(|error| Failure::NotSent(error.to_string()))?;
        written.map_err(|error| Failure::NotSent(error.to_string()))?;
        self.pin().ok_or(Failure::NotSent("another config in the same folder has a server of this name".into()))
    }
}
