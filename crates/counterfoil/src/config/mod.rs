//! `counterfoil.toml`.

mod approvals;
mod authorization;
mod handoff;
mod limits;
mod max_tokens;
mod prepare;
mod prices;
mod problem;
mod remote;
mod routes;
mod sandbox;
mod server;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt, path};

use counterfoil_core::approval::Approvers;
use counterfoil_core::keys::PublicKey;
use counterfoil_core::plan::{Class, Manifest};
use counterfoil_core::rules::{Decision, Globs, Requirement, Rule, Rules};
use counterfoil_sandbox::Launch;
use etcetera::BaseStrategy;
use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

pub use approvals::Approvals;
pub use authorization::Authorization;
pub use handoff::Handoff;
pub use limits::Limits;
pub use max_tokens::ToolBudgets;
pub use prices::Prices;
pub use problem::ConfigError;
pub use remote::{Address, Remote};
pub use routes::{RouteConfig, RouteTarget};
pub use server::{Embedded, Local, Naming, ServerConfig, Transport, Upstream, inherited_environment};

use self::approvals::{ApproversTable, check_approvers};
use self::authorization::AuthorizationTable;
use self::handoff::Written;
use self::max_tokens::MaxTokensTable;
use self::problem::Problem;
use self::routes::{RouteTable, check_routes};
use self::server::ServerTable;
use crate::files::{self, LocalPaths};
use crate::secrets::looks_secret;
use crate::target::Target;

#[derive(Debug)]
pub struct Config {
    pub rules: Rules,
    pub servers: Vec<ServerConfig>,
    /// The keys whose plugins may run.
    pub publishers: Vec<PublicKey>,
    /// The folders that `context__read` may read, resolved. Without any, it is not listed.
    pub context_roots: Vec<PathBuf>,
    /// The class of what is in them.
    pub context_source: Class,
    /// Without it, there are no `handoff__` tools.
    pub handoff: Option<Handoff>,
    pub max_tokens: ToolBudgets,
    /// Two tools that search and call are listed, and no others.
    pub tool_search: bool,
    pub routes: IndexMap<String, RouteConfig>,
    pub limits: Limits,
    pub approvers: Approvers,
    pub approvals: Approvals,
    pub authorization: Option<Authorization>,
    /// The file that it is from, beside which the lock is.
    pub path: Option<PathBuf>,
    /// Refuses to add to the lock.
    pub is_locked: bool,
    /// The variables that it uses, as far as they look like secrets.
    pub secrets: Secrets,
}

#[derive(Default)]
pub struct Secrets(pub Vec<(String, String)>);

impl fmt::Debug for Secrets {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Secrets").finish_non_exhaustive()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    default: Option<Spanned<Decision>>,
    #[serde(default)]
    servers: IndexMap<Spanned<String>, ServerTable>,
    #[serde(default)]
    publishers: Vec<Written<PublicKey>>,
    handoff: Option<Handoff>,
    context: Option<ContextTable>,
    #[serde(default)]
    max_tokens: MaxTokensTable,
    #[serde(default)]
    tool_search: bool,
    #[serde(default)]
    routes: IndexMap<Spanned<String>, RouteTable>,
    #[serde(default)]
    rules: Vec<Spanned<Rule>>,
    #[serde(default)]
    limits: Limits,
    #[serde(default)]
    approvers: ApproversTable,
    #[serde(default)]
    approvals: Approvals,
    authorization: Option<AuthorizationTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ContextTable {
    roots: Vec<Spanned<PathBuf>>,
    #[serde(default)]
    source: Class,
}

impl Config {
    /// Never in the working folder: a cloned repository must not start programs.
    pub fn default_path() -> Option<PathBuf> {
        Some(etcetera::choose_base_strategy().ok()?.config_dir().join("counterfoil/counterfoil.toml"))
    }

    /// Where its relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("."))
    }

    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&Self::read(path)?, path)
    }

    pub fn read(path: &Path) -> Result<String, ConfigError> {
        files::read_text(path).map_err(|error| ConfigError(format!("cannot read {}: {error}", path.display())))
    }

    /// `path` is where the text came from, which relative paths start from.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        Self::parse_with(text, path, &|name| env::var(name).ok())
    }

    fn parse_with(text: &str, path: &Path, variables: prepare::Lookup) -> Result<Self, ConfigError> {
        let absolute = path::absolute(path).map_err(|error| ConfigError(format!("{}: {error}", path.display())))?;
        let secrets = RefCell::<Secrets>::default();
        let noting = |name: &str| {
            let value = variables(name)?;
            secrets.borrow_mut().0.extend(looks_secret(name, &value).then(|| (name.into(), value.clone())));
            Some(value)
        };
        let parse = || {
            let mut root = DeTable::parse(text)?;
            prepare::prepare(root.get_mut(), &noting)?;
            File::deserialize(Deserializer::from(root))?.check(absolute.parent().unwrap_or(&absolute))
        };
        let config = parse().map_err(|problem: Problem| problem.show(path, text))?;
        Ok(Self { path: Some(absolute), secrets: secrets.into_inner(), ..config })
    }

    /// Adds a target of this program's own, whose tools are listed as `NAME__tool`. It takes its settings from a
    /// server of that name with `embedded = true`, if the config has one.
    pub fn with_target(mut self, name: &str, target: impl Target + 'static) -> Result<Self, ConfigError> {
        let unusable = || ConfigError(format!("the server `{name}` is in the config, and is not `embedded`"));
        if self.servers.iter().all(|server| server.upstream.name != name) {
            let server = ServerTable::embedded().check(&Spanned::new(0..0, name.into()), self.folder());
            self.servers.push(server.map_err(|_| unusable())?);
        }
        match self.servers.iter_mut().find(|server| server.upstream.name == name).map(|it| &mut it.upstream.transport) {
            Some(Transport::Embedded(embedded)) => *embedded = Embedded(Some(Arc::new(target))),
            _ => return Err(unusable()),
        }
        Ok(self)
    }

    /// One server as it would run without us: in this folder and environment, with everything allowed.
    pub fn wrapping(program: OsString, args: Vec<OsString>) -> Self {
        let name = Path::new(&program).file_name().unwrap_or_default().to_string_lossy().into();
        let launch = Launch { program, args, env: env::vars_os().collect(), folder: ".".into(), sandbox: None };
        let local = Local { launch, env: Vec::new(), args: Vec::new(), install_scripts: false, is_plugin: false };
        let transport = Transport::Stdio(local.into());
        let upstream = Upstream { name, transport, folder: ".".into(), shared: false, sampling: true, pin: false };
        Self {
            rules: Rules::allow_all(),
            servers: vec![ServerConfig {
                upstream,
                naming: Naming::Verbatim,
                read_only: Globs::default(),
                prices: Prices::default(),
                manifest: Manifest { is_local: true, ..Manifest::default() },
            }],
            publishers: Vec::new(),
            handoff: None,
            context_roots: Vec::new(),
            context_source: Class::Public,
            max_tokens: ToolBudgets::default(),
            tool_search: false,
            routes: IndexMap::new(),
            limits: Limits::default(),
            approvers: Approvers::new(),
            approvals: Approvals::default(),
            authorization: None,
            path: None,
            is_locked: false,
            secrets: Secrets::default(),
        }
    }
}

/// A key of a table that goes by tools' names.
fn glob_key(key: &Spanned<String>) -> Result<Globs, Problem> {
    Globs::new(vec![key.to_string()]).map_err(|error| Problem::at(key.span(), error))
}

impl File {
    fn check(self, folder: &Path) -> Result<Config, Problem> {
        let default = self.default.unwrap_or(Spanned::new(0..0, Decision::Ask));
        if *default.get_ref() == Decision::Allow {
            let advice =
                "the default is \"ask\" or \"deny\"; to allow everything, add a rule with decision = \"allow\"";
            return Err(Problem::at(default.span(), advice));
        }
        let approvers = check_approvers(self.approvers, &self.rules)?;
        let consults = |rule: &&Spanned<Rule>| rule.get_ref().require.contains(&Requirement::Authorization);
        if let Some(rule) = self.rules.iter().find(consults).filter(|_| self.authorization.is_none()) {
            return Err(Problem::at(
                rule.span(),
                "this rule requires an authorization, and there is no [authorization] service",
            ));
        }
        let (spans, rules): (Vec<_>, _) = self.rules.into_iter().map(|rule| (rule.span(), rule.into_inner())).unzip();
        let rules = Rules::compile(default.into_inner(), rules, &LocalPaths::new(Some(folder)));
        let place = |(rule, error)| Problem::at(spans.get::<usize>(rule).cloned().unwrap_or_default(), error);

        let resolve_root = |root: Spanned<PathBuf>| {
            let path = folder.join(root.get_ref());
            let resolved = path.read_dir().and_then(|_| path.canonicalize());
            resolved.map_err(|error| Problem::at(root.span(), format!("cannot open {}: {error}", path.display())))
        };
        let servers: Vec<_> =
            self.servers.into_iter().map(|(name, it)| it.check(&name, folder)).collect::<Result<_, _>>()?;
        Ok(Config {
            rules: rules.map_err(place)?,
            routes: check_routes(self.routes, &servers)?,
            publishers: self.publishers.into_iter().map(|key| key.0).collect(),
            handoff: self.handoff,
            servers,
            context_source: self.context.as_ref().map(|context| context.source).unwrap_or_default(),
            context_roots: self
                .context
                .into_iter()
                .flat_map(|it| it.roots)
                .map(resolve_root)
                .collect::<Result<_, _>>()?,
            max_tokens: ToolBudgets::new(self.max_tokens)?,
            tool_search: self.tool_search,
            limits: self.limits,
            approvers,
            approvals: self.approvals,
            authorization: self.authorization.map(AuthorizationTable::check).transpose()?,
            path: None,
            is_locked: false,
            secrets: Secrets::default(),
        })
    }
}

#[cfg(test)]
mod tests;
