//! One numbered generation of the catalog, as digests. It comes from the config and the lock alone, so that it is
//! the same whichever servers are running, and on any machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use counterfoil_core::content::ContentId;
use counterfoil_core::digest::Digest;
use counterfoil_core::names;
use counterfoil_core::rules::{Kind, Subject};
use counterfoil_core::run::{Allowance, View};
use serde::Serialize;

use super::setup::{Mount, Setup};
use crate::lock::{Content, without_time_zones};
use crate::mcp::List;

pub struct Edition {
    pub generation: u64,
    pub lock: Arc<Content>,
    tools: BTreeMap<String, Listed>,
    prompts: BTreeMap<String, Listed>,
    servers: BTreeMap<String, Pinned>,
    /// Of each target's code and definition, by the name that it has outside any route.
    versions: BTreeMap<String, ContentId>,
}

struct Listed {
    id: ContentId,
    servers: Vec<String>,
    only_writes: bool,
}

struct Pinned {
    id: ContentId,
    /// How its names begin, if the lock does not say what they are.
    unpinned_start: Option<String>,
    may_have_resources: bool,
}

impl Edition {
    pub fn new(setup: &Setup, lock: Arc<Content>) -> Self {
        let [tools, prompts] = Default::default();
        let (servers, versions) = Default::default();
        let mut edition =
            Self { generation: lock.generation_of(setup.layout), lock, tools, prompts, servers, versions };
        for tool in setup.built_in.iter().filter(|tool| tool.needs_grant()) {
            let id = id_of("built-in", &(tool.name(), setup.manifest_of(*tool)));
            edition
                .tools
                .insert(tool.name().into(), Listed { id, servers: Vec::new(), only_writes: !tool.is_read_only() });
        }
        setup.mounts.iter().for_each(|mount| edition.add(setup, mount));
        for (name, route) in &setup.routes {
            let definitions: Vec<_> =
                route.targets.iter().map(|it| edition.tools.get(&it.name).map(|it| it.id)).collect();
            let servers = route.targets.iter().map(|target| target.server.clone()).collect();
            let only_writes =
                route.targets.iter().all(|it| edition.tools.get(&it.name).is_some_and(|it| it.only_writes));
            edition
                .tools
                .insert(name.clone(), Listed { id: id_of("route", &(route, definitions)), servers, only_writes });
        }
        let routed = setup.routes.values().flat_map(|route| &route.targets);
        routed
            .filter(|target| !setup.routes.contains_key(&target.name))
            .for_each(|target| drop(edition.tools.remove(&target.name)));
        edition
    }

    fn add(&mut self, setup: &Setup, Mount { server, naming, read_only, manifest, .. }: &Mount) {
        let (name, prefix, prefixes) = (&server.config.name, naming.prefix(), setup.prefixes());
        let Some(pin) = server.pin() else {
            if !server.config.pin {
                let (id, unpinned_start) =
                    (id_of("unpinned", &(prefix, manifest, read_only)), Some(names::natural(prefix, "")));
                self.servers.insert(name.clone(), Pinned { id, unpinned_start, may_have_resources: true });
            }
            return;
        };
        let id = id_of("pinned", &(&pin.code, &pin.origin, &pin.offer.instructions, manifest));
        let may_have_resources = pin.capabilities.0.get("resources").is_some();
        self.servers.insert(name.clone(), Pinned { id, unpinned_start: None, may_have_resources });
        for (list, table) in [(List::Tools, &mut self.tools), (List::Prompts, &mut self.prompts)] {
            let mut definitions = BTreeMap::<_, String>::new();
            pin.definitions(list).for_each(|text| {
                *definitions.entry(text.name().unwrap_or_default()).or_default() += &without_time_zones(&text.0)
            });
            for (own, text) in definitions {
                let definition = Digest::of(&[text.as_bytes()]);
                let listed =
                    Some(names::listed(name, prefix, &own, &prefixes)).filter(|listed| !table.contains_key(listed));
                let entry = Listed {
                    id: id_of("listed", &(name, definition, read_only.matches(&own))),
                    servers: vec![name.clone()],
                    only_writes: list == List::Tools && !read_only.matches(&own),
                };
                table.insert(listed.unwrap_or_else(|| names::tagged(name, prefix, &own)), entry);
                if list == List::Tools {
                    self.versions
                        .insert(names::natural(prefix, &own), ContentId(Digest::of(&[&id.0.0, &definition.0])));
                }
            }
        }
    }

    /// What a run with this allowance can see. Nothing else can make it drift.
    pub fn view(&self, allowance: &Allowance) -> View {
        let (mut view, mut used) = (View::default(), Vec::new());
        for (kind, all, seen) in [
            (Kind::Tool, &self.tools, &mut view.catalog.tools),
            (Kind::Prompt, &self.prompts, &mut view.catalog.prompts),
        ] {
            let named = all.iter().filter(|(name, _)| allowance.names(&Subject::new(kind, name)));
            for (name, listed) in named.filter(|(_, it)| !it.only_writes || allowance.may_write != Some(false)) {
                seen.insert(name.clone(), listed.id);
                used.extend(&listed.servers);
            }
        }
        used.sort_unstable();
        let is_seen = |(name, server): &(&String, &Pinned)| {
            used.binary_search(name).is_ok()
                || server.may_have_resources && allowance.reaches_resources()
                || server.unpinned_start.as_ref().is_some_and(|start| allowance.could_reach(start))
        };
        view.lock.servers =
            self.servers.iter().filter(is_seen).map(|(name, server)| (name.clone(), server.id)).collect();
        view
    }

    /// For a target that the lock does not list, that of its server.
    pub fn version_of(&self, target: &str, server: &str) -> ContentId {
        let of_server = || self.servers.get(server).map(|server| server.id);
        self.versions.get(target).copied().or_else(of_server).unwrap_or_else(|| id_of("unlisted", &target))
    }
}

pub fn id_of(kind: &str, value: &impl Serialize) -> ContentId {
    ContentId(Digest::of_value(kind, value))
}
