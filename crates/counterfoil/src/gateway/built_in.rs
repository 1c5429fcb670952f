//! Runs the built-in tools, each within what its caller may see.

use std::collections::BTreeSet;
use std::sync::Arc;

use counterfoil_core::json::{Json, Object};
use counterfoil_core::text::clip;
use jiff::Timestamp;

use super::admission::Aim;
use super::call::check_params;
use super::catalog::{Catalog, Entry};
use super::fitting::off_the_relay;
use super::planning::Planned;
use super::record::Record;
use super::stop::Stop;
use super::{Access, Call, Method};
use crate::context::{BuiltIn, Expansion, Output, Query};
use crate::mcp::{self, List};
use crate::runs::Live;
use crate::target::Patience;

/// What went wrong is for the model to read.
type Attempt = Result<Output, String>;

impl Access {
    pub(super) async fn run_built_in(
        &self,
        aim: &Aim,
        planned: &Planned,
        record: &mut Record<'_>,
    ) -> Result<Output, Stop> {
        let attempt = match planned.judged.route.built_in() {
            Some(BuiltIn::Read) => self.read(aim, planned, record).await?,
            Some(BuiltIn::Expand) => self.expand(aim, planned).await?,
            Some(BuiltIn::Search) => self.search(aim, &planned.judged.run).await?,
            Some(BuiltIn::Handoff(operation)) => {
                Ok(self.desk(&planned.judged.run).serve(operation, &aim.arguments).await.into())
            }
            _ => Err("it takes a tool's `name`, its `arguments`, and nothing else".into()),
        };
        Ok(attempt
            .unwrap_or_else(|cause| mcp::error_result(&format!("{} failed: {}.", aim.name, clip(&cause, 600))).into()))
    }

    /// Makes a `tool_call` the call that it stands for, so that nothing after this can tell them apart.
    pub(super) fn without_wrapper(&self, mut call: Call) -> Call {
        let is_wrapped = call.method == Method::CallTool
            && call.params.str("name").is_some_and(|name| name == BuiltIn::Call.name())
            && self.gateway.setup().built_in.contains(&BuiltIn::Call);
        let inner = if is_wrapped { call.params.object("arguments") } else { return call };
        let is_plain = check_params(&inner).is_ok() && inner.iter().all(|(key, _)| key == "name" || key == "arguments");
        if let Some(name) = inner.get("name").filter(|name| is_plain && name.is_string()) {
            call.params.set("name", name.clone());
            call.params.set("arguments", inner.get("arguments").cloned().unwrap_or(Json::EMPTY_OBJECT));
        }
        call
    }

    /// What is listed in place of all the tools. The names of their servers hint at what is worth searching for.
    pub(super) fn search_tools(&self, catalog: &Catalog) -> Vec<Json> {
        let visible = self.visible(catalog, List::Tools);
        let servers: BTreeSet<_> = visible.flat_map(|(_, entry)| entry.legs.iter().map(|leg| leg.server())).collect();
        let servers = clip(&Vec::from_iter(servers).join(", "), 400).into_owned();
        let definition =
            |tool: BuiltIn| catalog.table(List::Tools).get(tool.name()).and_then(|it| it.definition.as_object());
        let with_servers = |search: Object| {
            let description = format!("{} They are from: {servers}.", search.str("description").unwrap_or_default());
            search.with("description", description.as_str())
        };
        let both = [definition(BuiltIn::Search).map(with_servers), definition(BuiltIn::Call)];
        both.into_iter().flatten().filter(|_| !servers.is_empty()).map(Json::from).collect()
    }

    async fn read(&self, aim: &Aim, planned: &Planned, record: &mut Record<'_>) -> Result<Attempt, Stop> {
        let (arguments, budget, host) = (aim.arguments.clone(), planned.max_tokens, self.gateway.host.clone());
        let reading = planned.judged.reading.clone().ok_or_else(|| Stop::invalid("no file was judged"))?;
        let read = off_the_relay(move || reading.run(&arguments, budget, &host)).await?;
        Ok(read.map(|(output, digest)| {
            record.note_read(digest);
            output
        }))
    }

    async fn expand(&self, aim: &Aim, Planned { judged, max_tokens, .. }: &Planned) -> Result<Attempt, Stop> {
        let (gateway, arguments, run, budget) =
            (self.gateway.clone(), aim.arguments.clone(), judged.run.clone(), *max_tokens);
        let expansion = match Expansion::parse(&arguments) {
            Ok(expansion) => expansion,
            Err(cause) => return Ok(Err(cause)),
        };
        let enclosure = self.desk(&run).content(expansion.start_of_digest()).await;
        off_the_relay(move || {
            if let Some(content) = enclosure.map_err(|error| error.message)? {
                return expansion.of_enclosure(&content, budget, &gateway.host.masks);
            }
            let unstored = |error: counterfoil_store::Error| error.to_string();
            let holdings = gateway.store.holdings(expansion.start_of_digest(), Timestamp::now()).map_err(unstored)?;
            // One message for all, so that nothing is learnt of what other runs hold.
            let unknown =
                "this run has no such handle; it may have expired or been erased, so make the first call again";
            let holding = holdings.into_iter().find(|it| gateway.inherits_from(&run, it.run)).ok_or(unknown)?;
            let original = gateway.store.blob(holding.blob).map_err(unstored)?;
            expansion.of(original.ok_or(unknown)?, budget.unwrap_or(holding.budget))
        })
        .await
    }

    async fn search(&self, aim: &Aim, run: &Arc<Live>) -> Result<Attempt, Stop> {
        let catalog = self.freshen_all(List::Tools, Patience::Shared).await;
        let (access, arguments, run) = (self.clone(), aim.arguments.clone(), run.clone());
        off_the_relay(move || {
            let (query, table) = (Query::parse(&arguments)?, catalog.table(List::Tools));
            let ranked =
                catalog.index().map_err(ToString::to_string)?.rank(&query.query).map_err(|error| error.to_string())?;
            let named = table.get_index_of(query.query.trim());
            let places = named.into_iter().chain(ranked.into_iter().filter(|place| Some(*place) != named));
            let is_usable = |tool: &(&String, &Entry)| access.is_visible(&catalog, List::Tools, *tool, Some(&run));
            let found = places.filter_map(|place| table.get_index(place)).filter(is_usable).take(query.limit());
            Ok(mcp::text_result(Json::array(found.map(|(_, entry)| &entry.definition)).text()).into())
        })
        .await
    }
}
