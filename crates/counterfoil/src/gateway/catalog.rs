//! Every server's lists as one, at one moment. Names are looked up here, never parsed.

use std::sync::{Arc, Once, OnceLock};

use counterfoil_core::json::Json;
use counterfoil_core::names;
use counterfoil_core::plan::Manifest;
use counterfoil_core::rules::Subject;
use indexmap::IndexMap;

use super::setup::{Mount, Setup};
use crate::config::{Naming, RouteConfig, RouteTarget};
use crate::context::{self, BuiltIn, Index};
use crate::handoff;
use crate::mcp::headers::Mirror;
use crate::mcp::{Dialect, List};
use crate::target::{Audience, Instance, Item, fit_to_handshake_era};

pub struct Catalog {
    pub setup: Arc<Setup>,
    /// In the order of the config.
    pub members: Vec<Member>,
    versions: Vec<u64>,
    is_for_stateless_client: bool,
    tables: [OnceLock<Table>; 4],
    index: OnceLock<rusqlite::Result<Index>>,
    linted: Once,
}

#[derive(Clone)]
pub struct Member {
    pub mount: Arc<Mount>,
    pub instance: Arc<Instance>,
}

pub type Table = IndexMap<String, Entry>;

pub struct Entry {
    /// Where a call could go: one place, unless this is a route.
    pub legs: Arc<[Leg]>,
    pub item: Arc<Item>,
    /// The name that it would be listed under, had that been safe and free.
    pub natural_name: String,
    pub definition: Json,
}

/// One tool, prompt or resource of one server.
pub struct Leg {
    /// Absent for a built-in tool.
    pub member: Option<Member>,
    /// What plans call it.
    pub name: String,
    /// The name or URI that the server knows.
    pub real_name: String,
    /// Absent if its server has not listed it.
    pub item: Option<Arc<Item>>,
    pub manifest: Manifest,
    /// The config says that this tool changes nothing.
    pub is_read_only: bool,
}

impl Entry {
    pub fn subject<'a>(&self, list: List, name: &'a str) -> Subject<'a> {
        list.subject(name)
            .also_known_as(&self.natural_name)
            .needing_grant(built_in(&self.legs).is_none_or(BuiltIn::needs_grant))
    }

    pub fn member(&self) -> Option<&Member> {
        self.legs.first()?.member.as_ref()
    }
}

pub fn built_in(legs: &[Leg]) -> Option<BuiltIn> {
    BuiltIn::named(&legs.first().filter(|leg| leg.member.is_none())?.name)
}

impl Leg {
    pub fn new(list: List, member: &Member, real_name: &str, item: Option<Arc<Item>>) -> Self {
        let Mount { naming, read_only, manifest, .. } = &*member.mount;
        Self {
            name: if list.is_pinned() {
                names::natural(naming.prefix(), real_name)
            } else {
                member.instance.name().into()
            },
            is_read_only: list == List::Tools && read_only.matches(real_name),
            member: Some(member.clone()),
            real_name: real_name.into(),
            manifest: manifest.clone(),
            item,
        }
    }

    pub fn server(&self) -> &str {
        match &self.member {
            Some(member) => member.instance.name(),
            None if self.name.starts_with(handoff::PREFIX) => handoff::PREFIX,
            None => context::PREFIX,
        }
    }

    pub fn mirrors(&self) -> &[Mirror] {
        self.item.as_ref().map_or(&[], |item| &item.mirrors)
    }
}

impl Member {
    /// What goes before a URI that an earlier server has too.
    pub fn uri_prefix(&self) -> String {
        format!("counterfoil://{}/", names::prefix_for(self.instance.name()))
    }
}

impl Catalog {
    pub fn new(setup: Arc<Setup>, dialect: &Dialect, audience: &Arc<Audience>, previous: Option<&Self>) -> Arc<Self> {
        let member = |mount: &Arc<Mount>| {
            let mut earlier = previous.iter().flat_map(|catalog| &catalog.members).map(|member| &member.instance);
            let instance = match earlier.find(|instance| instance.name() == mount.server.config.name) {
                Some(running) if Arc::ptr_eq(running.server(), &mount.server) => running.clone(),
                replaced => mount.server.instance(dialect, audience, replaced.map(Arc::as_ref)),
            };
            Member { mount: mount.clone(), instance }
        };
        let members: Vec<_> = setup.mounts.iter().map(member).collect();
        let versions = members.iter().map(|member| member.instance.version()).collect();
        let is_for_stateless_client = dialect.version.is_stateless();
        Arc::new(Self {
            setup,
            members,
            versions,
            is_for_stateless_client,
            tables: Default::default(),
            index: OnceLock::new(),
            linted: Once::new(),
        })
    }

    pub fn is_current(&self, setup: &Arc<Setup>) -> bool {
        let versions = self.members.iter().map(|member| member.instance.version());
        Arc::ptr_eq(&self.setup, setup) && versions.eq(self.versions.iter().copied())
    }

    pub fn table(&self, list: List) -> &Table {
        list.pick(self.tables.each_ref()).get_or_init(|| self.build(list))
    }

    /// Of the table of tools. Blocks, the first time.
    pub fn index(&self) -> Result<&Index, &rusqlite::Error> {
        self.index.get_or_init(|| Index::new(self.table(List::Tools).values().map(|entry| &entry.definition))).as_ref()
    }

    /// The servers that a listed name could belong to.
    pub fn owners(&self, name: &str) -> impl Iterator<Item = &Member> {
        let (owner, route) = (names::owner(name, self.setup.prefixes()), self.setup.routes.get(name));
        self.members.iter().filter(move |member| match route {
            Some(route) => route.targets.iter().any(|target| target.server == member.instance.name()),
            None => Some(member.mount.naming.prefix()) == owner,
        })
    }

    /// Warns of rules that name no tool or argument, allowing for servers whose tools are not known yet.
    pub fn lint(&self) {
        self.linted.call_once(|| {
            let tools = self.table(List::Tools).iter().flat_map(|(name, entry)| {
                let targets = entry.legs.iter().map(|leg| &leg.name).filter(|_| self.setup.routes.contains_key(name));
                [name].into_iter().chain(targets).map(|name| (&**name, entry.item.input_schema()))
            });
            let unknown = || self.members.iter().filter(|member| !member.instance.is_known(List::Tools));
            let starts = unknown().map(|member| names::natural(member.mount.naming.prefix(), ""));
            let starts: Vec<_> =
                starts.chain(self.setup.routes.keys().filter(|_| unknown().next().is_some()).cloned()).collect();
            let tools: Vec<_> = tools.collect();
            let (mut warnings, names) =
                (self.setup.rules.warnings(&tools, &starts), Vec::from_iter(tools.iter().map(|it| it.0)));
            let unused = self
                .setup
                .max_tokens
                .unused(&names)
                .filter(|globs| !starts.iter().any(|it| globs.could_start_with(it)));
            warnings.extend(unused.map(|globs| format!("[max_tokens]: {globs} matches no tool")));
            warnings.into_iter().for_each(|warning| self.setup.warn_once(warning));
        });
    }

    fn build(&self, list: List) -> Table {
        let (mut table, prefixes) = (Table::new(), self.setup.prefixes());
        if list == List::Tools {
            table.extend(self.setup.built_in.iter().map(|tool| self.built_in(*tool)));
            table.extend(
                self.setup.routes.iter().filter_map(|(name, route)| Some((name.clone(), self.route(name, route)?))),
            );
        }
        let routed = || self.setup.routes.values().flat_map(|route| &route.targets).filter(|_| list == List::Tools);
        for member in &self.members {
            let (server, limit) = (member.instance.name(), member.mount.server.limits().tools);
            let is_routed = |item: &Item| routed().any(|target| target.server == server && target.tool == item.name);
            for item in member.instance.items(list).into_iter().filter(|item| !is_routed(item)) {
                if table.len() >= limit {
                    let key = list.key();
                    self.setup.warn_once(format!("{server}: {key} past {limit} in all are left out (limits.tools)"));
                    break;
                }
                let (natural, preferred, spare) = match (&member.mount.naming, list) {
                    (Naming::Prefix(prefix), List::Tools | List::Prompts) => {
                        let listed = names::listed(server, prefix, &item.name, &prefixes);
                        let spare = table.contains_key(&listed).then(|| names::tagged(server, prefix, &item.name));
                        (names::natural(prefix, &item.name), listed, spare)
                    }
                    _ => {
                        // A wrapped server keeps all of its own names.
                        if table.get(&item.name).is_some_and(|ours| ours.member().is_none()) {
                            table.shift_remove(&item.name);
                        }
                        let spare = table.contains_key(&item.name).then(|| member.uri_prefix() + &item.name);
                        (item.name.clone(), item.name.clone(), spare)
                    }
                };
                let name = spare.unwrap_or(preferred);
                let entry = self.entry(
                    list,
                    [Leg::new(list, member, &item.name, Some(item.clone()))].into(),
                    item,
                    &name,
                    natural,
                );
                table.entry(name).or_insert(entry);
            }
        }
        table
    }

    fn built_in(&self, tool: BuiltIn) -> (String, Entry) {
        let (name, item, manifest) = (tool.name(), tool.item(&self.setup.context_roots), self.setup.manifest_of(tool));
        let leg = Leg {
            member: None,
            name: name.into(),
            real_name: name.into(),
            item: Some(item.clone()),
            manifest,
            is_read_only: tool.is_read_only(),
        };
        (name.into(), self.entry(List::Tools, [leg].into(), item, name, name.into()))
    }

    /// It is listed as the first of its targets that is known.
    fn route(&self, name: &str, route: &RouteConfig) -> Option<Entry> {
        let leg = |target: &RouteTarget| {
            let member = self.members.iter().find(|member| member.instance.name() == target.server)?;
            let item = member.instance.items(List::Tools).into_iter().find(|item| item.name == target.tool);
            Some(Leg { manifest: target.manifest.clone(), ..Leg::new(List::Tools, member, &target.tool, item) })
        };
        let legs: Arc<[Leg]> = route.targets.iter().filter_map(leg).collect();
        let item = legs.iter().find_map(|leg| leg.item.clone())?;
        Some(self.entry(List::Tools, legs, item, name, name.into()))
    }

    fn entry(&self, list: List, legs: Arc<[Leg]>, item: Arc<Item>, name: &str, natural_name: String) -> Entry {
        let mut definition = item.definition.clone().with(list.name_key(), name);
        let is_stateless =
            legs.first().and_then(|leg| leg.member.as_ref()?.instance.hello()).is_some_and(|it| it.is_stateless());
        if self.is_for_stateless_client && !is_stateless {
            // It tells of the older era's tasks, which the bridge waits for.
            definition.remove("execution");
        }
        if !self.is_for_stateless_client && list == List::Tools {
            fit_to_handshake_era(&mut definition);
        }
        Entry { legs, item, natural_name, definition: definition.into() }
    }
}
