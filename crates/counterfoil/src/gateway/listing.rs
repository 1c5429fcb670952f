//! What a caller is shown, and the requests that need no receipt because they run nothing.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use counterfoil_core::evidence::Evidence;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::rules::{Decision, Subject};
use futures_util::future::join_all;

use super::call::check_params;
use super::catalog::{Catalog, Entry, built_in};
use super::{Access, delivery};
use crate::context::BuiltIn;
use crate::handoff::Operation;
use crate::mcp::headers::Mirror;
use crate::mcp::{Client, Level, List, Nobody, RpcError};
use crate::runs::{Live, Unusable};
use crate::target::{Instance, Origin, Patience, Subscription};

impl Access {
    /// The definitions of all that the caller could use, in a stable order.
    pub async fn list(&self, list: List) -> Vec<Json> {
        if self.check().is_err() {
            return Vec::new();
        }
        let catalog = self.freshen_all(list, Patience::Shared).await;
        if list == List::Tools && catalog.setup.built_in.contains(&BuiltIn::Search) {
            return self.search_tools(&catalog);
        }
        let undrifted = self.undrifted(list);
        let is_bound = |(name, _): &(&String, &Entry)| undrifted.as_ref().is_none_or(|names| names.contains(*name));
        self.visible(&catalog, list).filter(is_bound).map(|(_, entry)| entry.definition.clone()).collect()
    }

    /// Changes whenever clients should be told that a list has.
    pub fn revision(&self, list: List) -> u64 {
        let (catalog, mut hasher) = (self.catalog(), DefaultHasher::new());
        catalog.setup.serial.hash(&mut hasher);
        catalog.members.iter().for_each(|member| member.instance.revision(list).hash(&mut hasher));
        hasher.finish()
    }

    /// Each server, once it has started or failed to.
    pub async fn servers(&self, patience: Patience) -> Vec<Arc<Instance>> {
        let catalog = self.freshen_all(List::Tools, patience).await;
        catalog.members.iter().map(|member| member.instance.clone()).collect()
    }

    /// The most lenient decision that a call to this listed tool could get.
    pub fn best_case_for_tool(&self, name: &str) -> Decision {
        let catalog = self.catalog();
        let entry = catalog.table(List::Tools).get(name);
        entry.map_or(Decision::Deny, |entry| self.best_case(&catalog, &entry.subject(List::Tools, name), None))
    }

    /// The arguments of this tool that a client must repeat in HTTP headers.
    pub async fn mirrors(&self, tool: &str) -> Vec<Mirror> {
        self.route(List::Tools, tool).await.map(|route| route.mirrors().to_vec()).unwrap_or_default()
    }

    /// Lets a client hear what servers say outside its calls, for as long as its owner keeps it.
    pub fn join(&self, client: &Arc<dyn Client>) {
        self.view.audience.join(client);
    }

    pub async fn set_log_level(&self, level: Level) {
        join_all(self.catalog().members.iter().map(|member| member.instance.lower_log_level(level))).await;
    }

    pub fn note_roots_changed(&self) {
        self.catalog().members.iter().for_each(|member| member.instance.note_roots_changed());
    }

    pub async fn complete(&self, mut params: Object) -> Result<Object, RpcError> {
        // A token among them must not reach the server.
        Evidence::take_from(&mut params).map_err(RpcError::invalid_params)?;
        let mut reference = params.object("ref");
        check_params(&params).and(check_params(&reference)).map_err(RpcError::invalid_params)?;
        let (list, key) = match reference.str("type").as_deref() {
            Some("ref/prompt") => (List::Prompts, "name"),
            Some("ref/resource") => (List::Templates, "uri"),
            _ => return Err(RpcError::invalid_params("`ref` must name a prompt or a resource")),
        };
        let (real_name, instance) = self.allowed_route(list, &reference.str(key).unwrap_or_default()).await?;
        // We declare completion for every server, so we answer for those that have none.
        let hello = instance.live_hello().await.map_err(|failure| delivery::as_error(instance.name(), failure))?;
        if !hello.declares("completions") && hello.version != "2024-11-05" {
            return Ok(Object::default().with("completion", serde_json::json!({"values": []})));
        }
        reference.set(key, real_name.as_str());
        params.set("ref", reference);
        let answer = instance.request("completion/complete", params, &[], &self.origin(Arc::new(Nobody), None)).await;
        answer.map_err(|failure| delivery::as_error(instance.name(), failure))
    }

    pub async fn subscribe(&self, uri: &str, client: Arc<dyn Client>) -> Result<Subscription, RpcError> {
        let (real_name, instance) = self.allowed_route(List::Resources, uri).await?;
        let subscription = instance.subscribe(&real_name, uri, client).await;
        subscription.map_err(|failure| delivery::as_error(instance.name(), failure))
    }

    pub(super) fn origin(&self, client: Arc<dyn Client>, log_level: Option<Level>) -> Origin {
        Origin { agent: self.caller.identity.clone(), dialect: self.dialect.clone(), log_level, client, trail: None }
    }

    pub(super) async fn freshen_all(&self, list: List, patience: Patience) -> Arc<Catalog> {
        join_all(self.catalog().members.iter().map(|member| member.instance.freshen(list, patience))).await;
        let catalog = self.catalog();
        if list == List::Tools {
            catalog.lint();
        }
        catalog
    }

    pub(super) fn visible<'a>(
        &self,
        catalog: &'a Catalog,
        list: List,
    ) -> impl Iterator<Item = (&'a String, &'a Entry)> {
        let run = self.home_run();
        catalog.table(list).iter().filter(move |item| self.is_visible(catalog, list, *item, run.as_deref()))
    }

    /// What the caller could never use is not shown.
    pub(super) fn is_visible(
        &self,
        catalog: &Catalog,
        list: List,
        (name, entry): (&String, &Entry),
        run: Option<&Live>,
    ) -> bool {
        let (setup, mut subject) = (&catalog.setup, entry.subject(list, name));
        match built_in(&entry.legs) {
            Some(BuiltIn::Search | BuiltIn::Call | BuiltIn::Handoff(Operation::Fetch)) => return false,
            Some(BuiltIn::Expand) if setup.has_handoff_tools() => {}
            // Where nothing is cut unasked, it would only be noise.
            Some(BuiltIn::Expand)
                if setup.max_tokens.is_empty() && !run.is_some_and(|it| it.run.has_token_budget()) =>
            {
                subject = subject.needing_grant(true);
                if setup.context_roots.is_empty() {
                    return false;
                }
            }
            _ => {}
        }
        let may_write = list != List::Tools || run.is_none_or(|it| it.run.ceiling.allowance.may_write != Some(false));
        (may_write || entry.legs.iter().any(|leg| leg.is_read_only))
            && self.best_case(catalog, &subject, run) != Decision::Deny
    }

    fn best_case(&self, catalog: &Catalog, subject: &Subject, run: Option<&Live>) -> Decision {
        match &self.caller.token {
            Some(token) if !token.could_cover(subject) => Decision::Deny,
            _ if run.is_some_and(|it| !it.run.ceiling.allowance.could_name(subject)) => Decision::Deny,
            _ => catalog.setup.rules.best_case(&self.caller.agents, subject),
        }
    }

    /// Completions and updates tell of a thing, so they are for callers that some rule allows it to.
    /// They also send words to its server, which must be one that may see what the run has read.
    async fn allowed_route(&self, list: List, name: &str) -> Result<(String, Arc<Instance>), RpcError> {
        self.check().map_err(|denial| RpcError::new(RpcError::REFUSED, denial))?;
        let route = self.route(list, name).await?;
        let (gateway, subject) = (&self.gateway, list.subject(name).also_known_as(&route.natural_name));
        let in_run = async {
            let standing = gateway.store.standing()?;
            let run = gateway
                .run_for(&self.caller, gateway.innermost_tie(&self.caller), &gateway.edition(), &standing)
                .await?;
            Ok::<_, Unusable>((gateway.exposure(&run.run, &standing)?.class, run))
        };
        let (class, run) = in_run.await.map_err(|cause| RpcError::new(RpcError::REFUSED, cause))?;
        let is_allowed = self.best_case(&route.catalog, &subject, Some(&run)) == Decision::Allow;
        let leg = route.legs.first().filter(|leg| is_allowed && leg.manifest.may_see >= class);
        let refusal =
            || RpcError::new(RpcError::REFUSED, format_args!("Counterfoil does not allow this {}", list.kind()));
        leg.and_then(|leg| Some((leg.real_name.clone(), leg.member.as_ref()?.instance.clone()))).ok_or_else(refusal)
    }
}
