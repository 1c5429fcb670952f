//! What is declared of targets, and the `[routes]` that choose among them.

use counterfoil_core::names;
use counterfoil_core::period::Period;
use counterfoil_core::plan::{Class, Manifest};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::ServerConfig;
use super::problem::Problem;

/// One listed tool with several candidate targets.
#[derive(Clone, Debug, Serialize)]
pub struct RouteConfig {
    pub targets: Vec<RouteTarget>,
    pub retries: Option<usize>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RouteTarget {
    pub server: String,
    pub tool: String,
    /// What it would be listed as, were it not in a route.
    pub name: String,
    pub manifest: Manifest,
}

/// A `manifest` table.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    may_see: Option<Class>,
    source: Option<Class>,
    region: Option<String>,
    model: Option<String>,
    latency: Option<Period>,
    quality: Option<Spanned<u8>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteTable {
    targets: Vec<Spanned<TargetTable>>,
    retries: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a target, such as { server = \"eu\", tool = \"search\" }")]
struct TargetTable {
    server: String,
    tool: String,
    #[serde(default)]
    manifest: Declared,
}

impl Declared {
    /// What this leaves out is as in `base`. A source may see what it holds.
    pub fn over(self, base: &Manifest) -> Result<Manifest, Problem> {
        if let Some(quality) = self.quality.as_ref().filter(|quality| *quality.get_ref() > 100) {
            return Err(Problem::at(quality.span(), "quality is from 0 to 100"));
        }
        let source = self.source.unwrap_or_default().max(base.source);
        Ok(Manifest {
            is_local: base.is_local,
            may_see: self.may_see.unwrap_or(base.may_see).max(source),
            region: self.region.or(base.region.clone()),
            model: self.model.or(base.model.clone()),
            latency_ms: self.latency.and_then(|it| it.duration().as_millis().try_into().ok()).or(base.latency_ms),
            quality: self.quality.map(Spanned::into_inner).or(base.quality),
            source,
        })
    }
}

pub fn check_routes(
    tables: IndexMap<Spanned<String>, RouteTable>,
    servers: &[ServerConfig],
) -> Result<IndexMap<String, RouteConfig>, Problem> {
    tables.into_iter().map(|(name, table)| Ok((name.to_string(), table.check(&name, servers)?))).collect()
}

impl RouteTable {
    fn check(self, name: &Spanned<String>, servers: &[ServerConfig]) -> Result<RouteConfig, Problem> {
        if !names::is_safe(name.get_ref()) || self.targets.is_empty() {
            return Err(Problem::at(
                name.span(),
                "a route has a name of at most 64 letters, digits, `_` and `-`, and some `targets`",
            ));
        }
        let (mut targets, mut currency) = (Vec::<RouteTarget>::new(), None);
        for target in self.targets {
            let (span, TargetTable { server, tool, manifest }) = (target.span(), target.into_inner());
            let Some(config) = servers.iter().find(|config| config.upstream.name == server) else {
                return Err(Problem::at(span, format!("there is no server `{server}`")));
            };
            let name = names::natural(config.naming.prefix(), &tool);
            if targets.iter().any(|other| other.name == name) {
                return Err(Problem::at(span, format!("another target of this route is `{name}` too")));
            }
            if config.prices.currency().is_some_and(|own| *currency.get_or_insert(own) != own) {
                return Err(Problem::at(
                    span,
                    "a route's targets must be priced in one currency, or they cannot be ranked",
                ));
            }
            targets.push(RouteTarget { manifest: manifest.over(&config.manifest)?, server, tool, name });
        }
        Ok(RouteConfig { targets, retries: self.retries })
    }
}
