//! Every server's lists as one, at one moment. Names are looked up here, never parsed.

use std::sync::{Arc, Once, OnceLock};

use counterfoil_core::json::Json;
use counterfoil_core::names;
use counterfoil_core::rules::Subject;
use indexmap::IndexMap;

use super::setup::{Mount, Setup};
use crate::config::Naming;
use crate::mcp::{Dialect, List};
use crate::target::{Audience, Instance, Item, context, fit_to_handshake_era};

pub struct Catalog {
    pub setup: Arc<Setup>,
    /// In the order of the config.
    pub members: Vec<Member>,
    versions: Vec<u64>,
    is_for_stateless_client: bool,
    tables: [OnceLock<Table>; 4],
    linted: Once,
}

#[derive(Clone)]
pub struct Member {
    pub mount: Arc<Mount>,
    pub instance: Arc<Instance>,
}

pub type Table = IndexMap<String, Entry>;

pub struct Entry {
    /// Absent for a built-in tool.
    pub member: Option<Member>,
    pub item: Arc<Item>,
    /// The name that it would be listed under, had that been safe and free.
    pub natural_name: String,
    pub definition: Json,
}

impl Entry {
    pub fn subject<'a>(&self, list: List, name: &'a str) -> Subject<'a> {
        list.subject(name).also_known_as(&self.natural_name)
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

    /// The servers that a listed name could belong to.
    pub fn owners(&self, name: &str) -> impl Iterator<Item = &Member> {
        let owner = names::owner(name, self.setup.prefixes());
        self.members.iter().filter(move |member| Some(member.mount.naming.prefix()) == owner)
    }

    /// Warns of rules that name no tool or argument, allowing for servers whose tools are not known yet.
    pub fn lint(&self) {
        self.linted.call_once(|| {
            let tools = self.table(List::Tools).iter().map(|(name, entry)| (&**name, entry.item.input_schema()));
            let unknown = || self.members.iter().filter(|member| !member.instance.is_known(List::Tools));
            let starts: Vec<_> = unknown().map(|member| names::natural(member.mount.naming.prefix(), "")).collect();
            let warnings = self.setup.rules.warnings(&tools.collect::<Vec<_>>(), &starts);
            warnings.into_iter().for_each(|warning| self.setup.warn_once(warning));
        });
    }

    fn build(&self, list: List) -> Table {
        let (mut table, prefixes) = (Table::new(), self.setup.prefixes());
        if list == List::Tools && !self.setup.context_roots.is_empty() {
            let item = context::tool(&self.setup.context_roots);
            let name = names::natural(context::PREFIX, &item.name);
            table.insert(name.clone(), self.entry(list, None, item, &name, name.clone()));
        }
        for member in &self.members {
            let (server, limit) = (member.instance.name(), member.mount.server.limits().tools);
            for item in member.instance.items(list) {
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
                        let spare = table.contains_key(&item.name).then(|| member.uri_prefix() + &item.name);
                        (item.name.clone(), item.name.clone(), spare)
                    }
                };
                let name = spare.unwrap_or(preferred);
                let entry = self.entry(list, Some(member.clone()), item, &name, natural);
                table.entry(name).or_insert(entry);
            }
        }
        table
    }

    fn entry(&self, list: List, member: Option<Member>, item: Arc<Item>, name: &str, natural_name: String) -> Entry {
        let mut definition = item.definition.clone().with(list.name_key(), name);
        let is_stateless = member.as_ref().and_then(|it| it.instance.hello()).is_some_and(|it| it.is_stateless());
        if self.is_for_stateless_client && !is_stateless {
            // It tells of the older era's tasks, which the bridge waits for.
            definition.remove("execution");
        }
        if !self.is_for_stateless_client && list == List::Tools {
            fit_to_handshake_era(&mut definition);
        }
        Entry { member, item, natural_name, definition: definition.into() }
    }
}
