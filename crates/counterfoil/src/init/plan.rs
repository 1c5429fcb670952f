//! Works out what would move where, and changes nothing.

use std::collections::BTreeMap;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};

use super::clients::Client;
use super::draft::Draft;
use super::entry::{Entry, Filter};
use super::environment::{self, DataFile};
use super::profiles::Profile;
use super::recipe::Recipe;
use super::{Confinement, Places, Source, backups, is_same_file, profiles, slug, unique};

pub struct Plan<'a> {
    pub sources: Vec<Source>,
    pub servers: Vec<Server>,
    pub stays: Vec<Stay>,
    /// The files that could not be read, each with the reason.
    pub unread: Vec<(PathBuf, anyhow::Error)>,
    pub(super) places: &'a Places,
    pub(super) draft: Draft,
    /// The agents of the clients that were switched before.
    pub(super) earlier_agents: Vec<String>,
}

/// A server that is to be behind the gateway.
pub struct Server {
    pub name: String,
    pub members: Vec<Member>,
    /// If not, the config has it already, and its table is left alone.
    pub is_new: bool,
    /// A server of the config that has its name but is run in another way, and whose rules so do not cover it.
    pub namesake: Option<String>,
    /// For a new local server.
    pub confinement: Option<Confinement>,
    /// Whether it may ask the client's model.
    pub sampling: bool,
    pub(super) recipe: Recipe,
    pub(super) profile: Option<&'static Profile>,
    pub(super) data: Option<DataFile>,
    /// The variables that it gets from the gateway's environment, though no entry names them.
    pub(super) inherited: Vec<String>,
}

/// One client's entry for a server.
pub struct Member {
    /// An index into the plan's sources.
    pub source: usize,
    pub name: String,
    pub(super) filter: Filter,
    pub(super) variables: BTreeMap<String, String>,
}

pub struct Stay {
    pub source: usize,
    pub name: String,
    pub reason: String,
}

impl<'a> Plan<'a> {
    /// With no `files`, looks at the user's own, and never at a project's.
    pub fn make(places: &'a Places, files: &[PathBuf]) -> Result<Self> {
        let found = Client::user_files(places).into_iter().map(|(_, file)| file).filter(|file| file.exists());
        let files = if files.is_empty() { found.collect() } else { files.to_vec() };
        let earlier = backups::switched_clients(places).context("cannot read the backups")?;
        let mut plan = Self {
            sources: Vec::new(),
            servers: Vec::new(),
            stays: Vec::new(),
            unread: Vec::new(),
            places,
            draft: Draft::open(places)?,
            earlier_agents: earlier.iter().map(|(_, agent)| agent.clone()).collect(),
        };
        for file in files {
            let path = path::absolute(&file).unwrap_or(file);
            if plan.sources.iter().any(|source| is_same_file(&source.path, &path)) {
                continue;
            }
            let others = earlier.iter().filter(|(other, _)| !is_same_file(other, &path)).map(|(_, agent)| agent);
            let taken: Vec<_> = others.chain(plan.sources.iter().map(|source| &source.agent)).collect();
            match Source::read(&path, places, |agent| agent == "local" || taken.iter().any(|it| *it == agent)) {
                Ok(source) => plan.add_source(source),
                Err(error) => plan.unread.push((path, error)),
            }
        }
        Ok(plan)
    }

    /// The clients that have a server to move.
    pub fn switching(&self) -> impl Iterator<Item = (usize, &Source)> {
        self.sources.iter().enumerate().filter(|(index, _)| self.members_of(*index).next().is_some())
    }

    /// The servers of the config whose tools have no prefix, so that no rule can keep them from a client.
    pub fn shared_with_all(&self) -> impl Iterator<Item = &str> {
        self.draft.servers.iter().filter(|server| server.prefix.is_empty()).map(|server| server.name.as_str())
    }

    pub(super) fn members_of(&self, source: usize) -> impl Iterator<Item = (&Server, &Member)> {
        let members = self.servers.iter().flat_map(|server| server.members.iter().map(move |member| (server, member)));
        members.filter(move |(_, member)| member.source == source)
    }

    fn add_source(&mut self, source: Source) {
        for (name, entry) in source.entries(self.places) {
            if let Err(reason) = entry.and_then(|entry| self.add_entry(&source, &name, entry)) {
                self.stays.push(Stay { source: self.sources.len(), name, reason });
            }
        }
        self.sources.push(source);
    }

    fn add_entry(&mut self, source: &Source, name: &str, entry: Entry) -> Result<(), String> {
        // Better to learn now than after the plan was agreed to.
        let edited = source.switched(source.document.clone(), &[name], BTreeMap::new(), self.places);
        edited.map_err(|error| error.to_string())?;

        let Entry { recipe, filter, variables } = entry;
        let profile = if let Recipe::Local(local) = &recipe { profiles::recognise(local).0 } else { None };
        // Of these clients, VS Code is the one that lends its model.
        let sampling = source.client == Client::VsCode && profile.is_none_or(|profile| profile.sampling);
        let member = Member { source: self.sources.len(), name: name.into(), filter, variables };
        let is_added = |name: &str| matches!(&recipe, Recipe::Local(local) if environment::may_add(local, name));
        // Two entries of one client are two servers, which may each hold their own state.
        let is_free = |server: &Server| server.members.iter().all(|other| other.source != member.source);
        if let Some(same) = self.servers.iter_mut().find(|it| is_free(it) && it.recipe.serves(&recipe, is_added)) {
            same.members.push(member);
            same.sampling |= sampling && same.is_new;
            return Ok(());
        }
        let is_planned = |name: &str| self.servers.iter().any(|server| server.name == name);
        let mut unplanned = self.draft.servers.iter().filter(|server| !is_planned(&server.name));
        let known = unplanned.find(|it| it.recipe.as_ref().is_some_and(|ours| ours.serves(&recipe, is_added)));
        let is_taken = |name: &str| is_planned(name) || self.draft.uses(name);
        let free_name = || match slug(name) {
            plain if is_taken(&plain) => unique(&slug(&format!("{plain}-{}", source.agent)), is_taken),
            plain => plain,
        };
        let mut server = Server {
            name: known.map_or_else(free_name, |known| known.name.clone()),
            members: vec![member],
            is_new: known.is_none(),
            namesake: Some(slug(name))
                .filter(|plain| known.is_none() && self.draft.servers.iter().any(|it| it.name == *plain)),
            confinement: None,
            sampling: sampling && known.is_none(),
            recipe,
            profile,
            data: None,
            inherited: Vec::new(),
        };
        server.propose(source, self.places)?;
        self.servers.push(server);
        Ok(())
    }
}

impl Server {
    fn propose(&mut self, source: &Source, places: &Places) -> Result<(), String> {
        if let (Recipe::Local(local), true) = (&mut self.recipe, self.is_new) {
            self.data = DataFile::assign(local, &self.name, places)?;
            let confinement = Confinement::propose(local, source.project.as_deref(), places);
            self.inherited = environment::complete(local, &confinement, places);
            self.confinement = Some(confinement);
        }
        Ok(())
    }

    pub(super) fn read_only(&self) -> &'static [String] {
        self.profile.map_or(&[], |profile| &profile.read_only)
    }

    /// How many secrets move to files of their own.
    pub fn secrets(&self) -> usize {
        if self.is_new { self.recipe.secrets().count() } else { 0 }
    }

    /// The host of a remote server. The rest of its URL may be a secret.
    pub fn host(&self) -> Option<String> {
        let Recipe::Remote { url, .. } = &self.recipe else { return None };
        url::Url::parse(&url.text.now).ok()?.host_str().map(String::from)
    }

    /// The data that is copied out of its package.
    pub fn copied_data(&self) -> Option<&PathBuf> {
        self.data.as_ref()?.old.as_ref()
    }
}
