//! Carries out a plan.

use std::fs;

use anyhow::{Context, Result};

use super::clients::Client;
use super::document::Document;
use super::draft::Draft;
use super::trial::{self, Offer};
use super::{Plan, Server, Source, Stay, backups, rules, text_file};
use crate::state::State;
use crate::target::Update;

/// How the start of one server went: its number of tools, or why it stays in its clients.
pub type Progress<'a> = (&'a Server, Result<usize, &'a str>);

/// How the switch of each client went, by its index in the plan's sources.
pub type Applied = Vec<(usize, Result<()>)>;

impl Plan<'_> {
    /// Afterwards the plan says what was done: a server that did not start is among those that stay.
    pub async fn apply(&mut self, mut report: impl FnMut(Progress)) -> Result<Applied> {
        let (state, _claim) = self.places.claim()?;
        let mut draft = self.draft.clone();
        for server in std::mem::take(&mut self.servers) {
            match self.try_server(&server, draft.clone(), &state).await {
                Ok((with_server, offer)) => {
                    report((&server, Ok(offer.tools.len())));
                    draft = with_server;
                    rules::admit(&mut draft, self, &server, &offer)?;
                    self.servers.push(server);
                }
                Err(error) => {
                    let reason = explain(&server, &error);
                    report((&server, Err(&reason)));
                    let members = server.members.into_iter();
                    self.stays.extend(members.map(|it| Stay {
                        source: it.source,
                        name: it.name,
                        reason: reason.clone(),
                    }));
                }
            }
        }
        if !self.servers.is_empty() {
            rules::separate(&mut draft, self)?;
            draft.save(self.places)?;
        }
        Ok(self.switching().map(|(index, source)| (index, self.switch(index, source))).collect())
    }

    /// Returns the draft with the server in it. If the server does not start, no secret of it is left behind.
    async fn try_server(&self, server: &Server, mut draft: Draft, state: &State) -> Result<(Draft, Offer)> {
        let folder = state.folder().join("secrets").join(&server.name);
        let mut secrets = if server.is_new { draft.add_server(server, &folder) } else { Vec::new() };
        secrets.retain(|(file, _)| !file.exists());
        let started = async {
            secrets.iter().try_for_each(|(file, secret)| text_file::replace(file, secret.as_bytes()))?;
            server.data.iter().try_for_each(|data| data.prepare())?;
            text_file::make_folder(self.places.config.parent().unwrap_or(&self.places.config))?;
            // Only an `init` that was interrupted can have pinned a server that the config does not have.
            let update = if server.is_new { Update::Yes } else { Update::No };
            trial::start(draft.config(self.places)?, &server.name, update, state).await
        };
        let started = started.await;
        if started.is_err() {
            secrets.iter().for_each(|(file, _)| drop(fs::remove_file(file)));
            let _ = fs::remove_dir(folder);
        }
        Ok((draft, started?))
    }

    fn switch(&self, index: usize, source: &Source) -> Result<()> {
        let members = || self.members_of(index);
        let moved: Vec<_> = members().map(|(_, member)| member.name.as_str()).collect();
        let named = members().flat_map(|(_, member)| member.variables.clone());
        // Codex alone hands over nothing that it is not asked for.
        let inherited = members().filter(|_| source.client == Client::Codex).flat_map(|(server, _)| &server.inherited);
        let variables = named.chain(inherited.map(|name| (name.clone(), String::new()))).collect();

        let before = fs::read(&source.path)?;
        let current = Document::parse(before.clone(), source.client)?;
        let after = source.switched(current, &moved, variables, self.places)?.bytes();
        backups::keep(self.places, source, &moved, &before, &after).context("cannot keep a backup of it")?;
        Ok(text_file::replace(&source.path, &after)?)
    }
}

fn explain(server: &Server, error: &anyhow::Error) -> String {
    let (name, said) = (&server.name, format!("{error:#}"));
    if server.is_new && said.contains("`counterfoil login ") {
        return format!(
            "it needs a sign-in. To move it, add [servers.{name}] with its `url` to the config, \
             run `counterfoil login {name}`, and then `counterfoil init` again"
        );
    }
    let masked = server.recipe.secrets().fold(said, |said, secret| said.replace(secret, "[secret]"));
    format!("it did not start behind the gateway: {masked}")
}
