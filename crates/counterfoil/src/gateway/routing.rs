//! Finds the server behind a name or a URI.

use std::collections::HashMap;
use std::sync::Arc;

use counterfoil_core::json::{Json, Object};
use counterfoil_core::names;
use counterfoil_core::rules::Subject;
use counterfoil_core::text::{clip, nearest};
use futures_util::future::{join, join_all};
use parking_lot::Mutex;

use super::catalog::{Catalog, Entry, Leg, Member, built_in};
use super::{Access, delivery};
use crate::config::RouteConfig;
use crate::context::BuiltIn;
use crate::mcp::headers::Mirror;
use crate::mcp::{List, RpcError};
use crate::target::{Failure, Item, Patience, Report};

const MAX_LINKS: usize = 10_000;
const MAX_LINK_LENGTH: usize = 2048;

#[derive(Clone)]
pub struct Route {
    pub catalog: Arc<Catalog>,
    pub legs: Arc<[Leg]>,
    pub natural_name: String,
    item: Option<Arc<Item>>,
}

pub enum NoRoute {
    Unknown(RpcError),
    /// The server that would have the name has never listed anything.
    Unavailable(RpcError),
    /// The server, or this part of it, is not as it is pinned.
    Held {
        server: String,
        failure: Failure,
    },
}

/// Resources that tools have linked to, which need be in no list, with the names of their servers.
#[derive(Default)]
pub struct Links(Mutex<HashMap<String, String>>);

impl From<NoRoute> for RpcError {
    fn from(no_route: NoRoute) -> Self {
        match no_route {
            NoRoute::Unknown(error) | NoRoute::Unavailable(error) => error,
            NoRoute::Held { server, failure } => delivery::as_error(&server, failure),
        }
    }
}

impl Route {
    fn listed(catalog: &Arc<Catalog>, list: List, name: &str) -> Option<Self> {
        let Entry { legs, natural_name, item, .. } = catalog.table(list).get(name)?;
        Some(Self {
            catalog: catalog.clone(),
            legs: legs.clone(),
            natural_name: natural_name.clone(),
            item: Some(item.clone()),
        })
    }

    fn unlisted(catalog: &Arc<Catalog>, member: &Member, uri: &str) -> Self {
        let legs = [Leg::new(List::Resources, member, uri, None)].into();
        Self { catalog: catalog.clone(), legs, natural_name: uri.into(), item: None }
    }

    /// What rules and tokens see of it, when it is called by this name.
    pub fn subject<'a>(&'a self, list: List, name: &'a str) -> Subject<'a> {
        let subject = list.subject(name).also_known_as(&self.natural_name).with_schema(self.input_schema());
        subject.needing_grant(self.built_in().is_none_or(BuiltIn::needs_grant))
    }

    pub fn built_in(&self) -> Option<BuiltIn> {
        built_in(&self.legs)
    }

    pub fn output_schema(&self) -> Option<&Json> {
        self.item.as_ref()?.definition.get("outputSchema")
    }

    pub fn input_schema(&self) -> Option<&Json> {
        self.item.as_ref()?.definition.get("inputSchema")
    }

    pub fn leg(&self, name: &str) -> Option<&Leg> {
        self.legs.iter().find(|leg| leg.name == name)
    }

    /// Its entry in `[routes]`, if it has one.
    pub fn config(&self, list: List) -> Option<&RouteConfig> {
        self.catalog.setup.routes.get(&self.natural_name).filter(|_| list == List::Tools)
    }

    pub fn mirrors(&self) -> &[Mirror] {
        self.item.as_ref().map_or(&[], |item| &item.mirrors)
    }
}

impl Access {
    pub(super) async fn route(&self, list: List, name: &str) -> Result<Route, NoRoute> {
        // Of several targets, one that is in doubt is only found out when it is tried.
        let is_outdated = |route: &Route| {
            route.legs.iter().all(|leg| leg.member.as_ref().is_some_and(|it| it.instance.is_outdated(list)))
        };
        match Route::listed(&self.catalog(), list, name) {
            Some(route) if !is_outdated(&route) => Ok(route),
            _ if matches!(list, List::Tools | List::Prompts) => Box::pin(self.route_name(list, name)).await,
            _ => Box::pin(self.route_uri(list, name)).await.map_err(NoRoute::Unknown),
        }
    }

    /// Only the servers that could have the name are started, or waited for.
    async fn route_name(&self, list: List, name: &str) -> Result<Route, NoRoute> {
        let before = self.catalog();
        for patience in [Patience::Shared, Patience::Full] {
            join_all(before.owners(name).map(|member| member.instance.freshen(list, patience))).await;
            let catalog = self.catalog();
            if list == List::Tools {
                catalog.lint();
            }
            if let Some(route) = Route::listed(&catalog, list, name) {
                return Ok(route);
            }
        }
        let catalog = self.catalog();
        catalog.owners(name).try_for_each(|member| why_not_listed(&catalog, member, list, name))?;
        let guess = nearest(name, self.visible(&catalog, list).map(|(name, _)| &**name));
        let hint = guess.map(|guess| format!(". Did you mean {guess}?")).unwrap_or_default();
        Err(NoRoute::Unknown(RpcError::invalid_params(format_args!(
            "Unknown {}: {}{hint}",
            list.kind(),
            clip(name, 256)
        ))))
    }

    /// A URI goes to one server only, so that no other learns of it.
    async fn route_uri(&self, list: List, uri: &str) -> Result<Route, RpcError> {
        let catalog = self.catalog();
        if let [only] = &catalog.members[..] {
            return Ok(Route::unlisted(&catalog, only, uri));
        }
        let linker = self.view.links.0.lock().get(uri).cloned();
        if let Some(member) = catalog.members.iter().find(|member| Some(member.instance.name()) == linker.as_deref()) {
            return Ok(Route::unlisted(&catalog, member, uri));
        }
        join(self.freshen_all(List::Resources, Patience::Shared), self.freshen_all(List::Templates, Patience::Shared))
            .await;
        let catalog = self.catalog();
        let prefixed = || catalog.members.iter().find_map(|it| Some((it, uri.strip_prefix(&it.uri_prefix())?)));
        let owner = || Some((likeliest_owner(&catalog, uri)?, uri));
        let unlisted = || prefixed().or_else(owner).map(|(member, uri)| Route::unlisted(&catalog, member, uri));
        Route::listed(&catalog, list, uri).or_else(unlisted).ok_or_else(|| {
            let code =
                if self.dialect.version.is_stateless() { RpcError::INVALID_PARAMS } else { RpcError::UNKNOWN_RESOURCE };
            RpcError::new(code, "Resource not found").with_data(Object::default().with("uri", &*clip(uri, 2048)))
        })
    }
}

/// Fails if this server may have the name, though it does not list it.
fn why_not_listed(
    catalog: &Catalog,
    Member { mount, instance }: &Member,
    list: List,
    name: &str,
) -> Result<(), NoRoute> {
    let (server, prefixes) = (instance.name(), catalog.setup.prefixes());
    let is_it = |item: &Arc<Item>| names::listed(server, mount.naming.prefix(), &item.name, &prefixes) == name;
    let Report { failure, mut problems, .. } = instance.report();
    match failure {
        Some(failure @ Failure::Refused(_)) => Err(NoRoute::Held { server: server.into(), failure }),
        _ if instance.held(list).iter().any(is_it) => {
            Err(NoRoute::Held { server: server.into(), failure: instance.holding(list) })
        }
        _ if instance.is_known(list) => Ok(()),
        _ => {
            let problem = problems.pop().unwrap_or("it has not answered in time (limits.start_timeout)".into());
            let failure = failure.unwrap_or(Failure::NotSent(problem));
            Err(NoRoute::Unavailable(delivery::as_error(server, failure)))
        }
    }
}

/// The server with the most specific template that fits, else the only one with resources, else
/// the one whose own URIs begin most like this.
fn likeliest_owner<'a>(catalog: &'a Catalog, uri: &str) -> Option<&'a Member> {
    let best = |lists: &[List], score: &dyn Fn(&str) -> Option<usize>| {
        let entries = lists.iter().flat_map(|list| catalog.table(*list).values());
        let scored = entries.filter_map(|entry| Some((score(&entry.item.name)?, entry.member()?)));
        scored.min_by_key(|(score, _)| std::cmp::Reverse(*score)).map(|(_, member)| member)
    };
    let only = || {
        let mut able =
            catalog.members.iter().filter(|it| it.instance.hello().is_some_and(|it| it.declares("resources")));
        able.next().filter(|_| able.next().is_none())
    };
    let shared_start = |known: &str| {
        let length = known.bytes().zip(uri.bytes()).take_while(|(a, b)| a == b).count();
        (length > uri.find(':')?).then_some(length)
    };
    best(&[List::Templates], &|template| fit(template, uri))
        .or_else(only)
        .or_else(|| best(&[List::Resources, List::Templates], &shared_start))
}

/// How much of the URI is the template's own text, if it could be an expansion of it.
fn fit(template: &str, uri: &str) -> Option<usize> {
    let mut literals = template.split(['{', '}']).step_by(2);
    let rest = uri.strip_prefix(literals.next()?)?;
    let literals: Vec<&str> = literals.collect();
    let (last, middle) = literals.split_last()?;
    middle.iter().try_fold(rest.strip_suffix(last)?, |rest, literal| Some(rest.split_once(literal)?.1))?;
    Some(uri.len() - rest.len() + literals.concat().len())
}

impl Links {
    /// Notes the links in a result. One whose URI is listed as another server's gets this server's prefix.
    pub fn note(&self, catalog: &Catalog, leg: &Leg, result: &mut Object) {
        let content = result.get("content").filter(|content| content.text().contains("\"uri\""));
        let (Some(member), Some(parts)) = (&leg.member, content.and_then(Json::as_array)) else { return };
        let note = |part: Json| {
            let uri = part.get("uri").or_else(|| part.at(&["resource", "uri"])).and_then(|uri| uri.decode::<String>());
            let Some(uri) = uri.filter(|uri| uri.len() <= MAX_LINK_LENGTH) else { return part };
            let owner = catalog.table(List::Resources).get(&uri).and_then(Entry::member);
            if owner.is_some_and(|owner| owner.instance.name() != member.instance.name()) && part.get("uri").is_some() {
                return part.as_object().unwrap_or_default().with("uri", (member.uri_prefix() + &uri).as_str()).into();
            }
            let mut links = self.0.lock();
            if links.len() == MAX_LINKS {
                links.clear();
            }
            links.insert(uri, member.instance.name().into());
            part
        };
        let parts: Vec<_> = parts.map(note).collect();
        result.set("content", Json::array(&parts));
    }
}

#[cfg(test)]
mod tests {
    use super::fit;

    #[test]
    fn a_uri_fits_a_template_by_its_literal_parts() {
        assert_eq!(fit("db://{table}/rows/{id}.json", "db://a/rows/1.json"), Some(16));
        assert_eq!(fit("db://{+rest}", "db://a/rows/1.json"), Some(5));
        assert_eq!([fit("db://{table}/rows/{id}", "db://a/cols/1"), fit("db://a", "db://ab")], [None, None]);
    }
}
