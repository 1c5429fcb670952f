//! Holds back whatever a server offers that its pin does not have.

use std::collections::HashMap;
use std::sync::Arc;

use counterfoil_core::json::Json;

use super::connection::Connection;
use super::lists::Fetched;
use super::supervisor::Supervisor;
use super::{Hello, Item, Server};
use crate::lock::{ClientKind, Pin, Text, is_same};
use crate::mcp::{Dialect, List};

impl Connection {
    /// The lock's newest word on the code that this connection runs.
    pub fn pin(&self) -> Option<Arc<Pin>> {
        let started_by = self.started_by.get()?;
        Some(self.supervisor.server.pin().filter(|newest| newest.code == started_by.code).unwrap_or(started_by.clone()))
    }

    pub async fn screen(&self, list: List, items: Vec<Arc<Item>>, problems: Vec<String>) -> Fetched {
        let (server, client) = (&self.supervisor.server, ClientKind::of(self.dialect()));
        let Some(mut pin) = self.pin().filter(|_| list.is_pinned()) else {
            return Fetched { items, problems, held: Vec::new(), pin: None };
        };
        let (mut accepted, mut held) = split(&pin, list, &items);
        if list == List::Tools && pin.is_new_to(&client) && !server.host.lock.is_frozen && self.may_widen_pin() {
            let has_more = !held.is_empty() || self.unpinned_instructions(&pin).is_some();
            pin = match has_more {
                true => Box::pin(server.widen(&pin, None)).await.ok().flatten().unwrap_or(pin),
                false => server.note_seen_with(&pin, client.clone()).await.unwrap_or(pin),
            };
            (accepted, held) = split(&pin, list, &items);
        }
        server.sightings.edit_held(|sighted| {
            let part = if list == List::Tools { &mut sighted.offer.tools } else { &mut sighted.offer.prompts };
            // What it offers nobody just now may come back, so it stays on record.
            part.retain(|old| items.iter().all(|item| Some(&item.name) != old.name().as_ref()));
            part.extend(held.iter().map(|item| Text(item.definition.to_json())));
            part.drain(..part.len().saturating_sub(self.limits().tools));
            sighted.offer.instructions = self.unpinned_instructions(&pin).into_iter().collect();
            if !held.is_empty() || !sighted.offer.instructions.is_empty() {
                sighted.client = Some(client);
            }
        });
        let names = held.iter().map(|item| format!("the {} `{}`", list.kind(), item.name));
        let instructions =
            self.unpinned_instructions(&pin).filter(|_| list == List::Tools).map(|_| "its instructions".into());
        let what: Vec<String> = instructions.into_iter().chain(names.take(10)).collect();
        let problem = (!what.is_empty()).then(|| {
            format!("held as new or changed: {}; to see and accept, {}", what.join(", "), server.how_to_accept())
        });
        Fetched { items: accepted, held, problems: problems.into_iter().chain(problem).collect(), pin: Some(pin) }
    }

    /// Its greeting, with the pinned instructions if its own have changed.
    pub fn screened_hello(&self) -> Arc<Hello> {
        match self.pin().filter(|pin| self.unpinned_instructions(pin).is_some()) {
            Some(pin) => {
                Arc::new(Hello { instructions: Hello::pinned(&pin).instructions, ..Hello::clone(&self.hello()) })
            }
            None => self.hello(),
        }
    }

    fn unpinned_instructions(&self, pin: &Pin) -> Option<Text> {
        self.hello().instructions.as_ref().map(|text| Text(Json::of(text))).filter(|text| !pin.has_instructions(text))
    }
}

fn split(pin: &Pin, list: List, items: &[Arc<Item>]) -> (Vec<Arc<Item>>, Vec<Arc<Item>>) {
    let mut pinned = HashMap::<_, Vec<_>>::new();
    pin.definitions(list).for_each(|text| pinned.entry(text.name().unwrap_or_default()).or_default().push(&text.0));
    items.iter().cloned().partition(|item| {
        let live = item.definition.to_json();
        pinned.get(&item.name).is_some_and(|texts| texts.iter().any(|text| is_same(text, &live)))
    })
}

impl Hello {
    pub fn pinned(pin: &Pin) -> Self {
        Self {
            version: pin.protocol.clone(),
            capabilities: pin.capabilities.0.as_object().unwrap_or_default(),
            instructions: pin.offer.instructions.first().and_then(|text| text.0.decode()),
            ..Self::default()
        }
    }
}

impl Supervisor {
    /// A list as the lock has it, if that is what the server would say, so that it need not be started.
    pub fn pinned_list(&self, list: List) -> Option<Fetched> {
        let pin = self.server.pin()?;
        if !list.is_pinned() {
            return (!Hello::pinned(&pin).may_have(list)).then(Fetched::default);
        }
        // Only the server can say whether an item that was held is as it is pinned again.
        let held = self.server.sightings.held().offer;
        let is_in_doubt = held.list(list).iter().any(|text| pin.offer.has_name_of(list, text));
        if is_in_doubt || !is_the_same_for(&pin, list, &self.dialect, &self.server) {
            return None;
        }
        let items = pin.offer.list(list).iter().filter_map(|text| Item::check(list, &text.0, false, &mut Vec::new()));
        Some(Fetched { items: items.map(Arc::new).collect(), pin: Some(pin.clone()), ..Fetched::default() })
    }
}

/// A server that lists other tools for abler clients, or names its time zone, has to be asked.
fn is_the_same_for(pin: &Pin, list: List, dialect: &Dialect, server: &Server) -> bool {
    let is_plainest = dialect.capabilities == Json::EMPTY_OBJECT;
    (is_plainest || pin.variants.list(list).iter().all(|variant| pin.offer.has_name_of(list, variant)))
        && pin.seen_with.first().is_none_or(|first| first.can_do_no_more_than(dialect))
        && (pin.time_zone.is_none() || pin.time_zone == server.time_zone())
}
