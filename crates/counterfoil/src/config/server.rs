//! A `[servers.NAME]` table.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use counterfoil_core::budget::Currency;

use counterfoil_core::names::{self, MAX_PREFIX_LENGTH};
use counterfoil_core::plan::Manifest;
use counterfoil_core::rules::Globs;
use counterfoil_sandbox::{Launch, Sandbox};
use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::prices::{Prices, PricesTable};
use super::problem::Problem;
use super::remote::Remote;
use super::routes::Declared;
use super::sandbox::SandboxSetting;
use crate::oauth;
use crate::secrets::{Setting, Source};
use crate::target::Target;

/// What a process needs to find programs and speak the user's language. No secret is among them.
const INHERITED: &[&str] = &[
    "HOME",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

#[derive(Clone, Debug)]
pub struct ServerConfig {
    pub upstream: Upstream,
    pub naming: Naming,
    pub read_only: Globs,
    pub prices: Prices,
    pub manifest: Manifest,
}

/// The part of a server's config that a running server depends on.
#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    pub name: String,
    pub transport: Transport,
    /// The config's, which secrets are fetched from.
    pub folder: PathBuf,
    /// One process, or one session, serves every agent.
    pub shared: bool,
    pub sampling: bool,
    pub pin: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    Stdio(Box<Local>),
    Http(Box<Remote>),
    /// An A2A agent, and where its card is if that is not where it usually is.
    Agent(Box<Remote>, Option<Url>),
    Embedded(Embedded),
}

/// A target of the program that embeds the gateway, once that has given it.
#[derive(Clone, Default)]
pub struct Embedded(pub Option<Arc<dyn Target>>);

impl PartialEq for Embedded {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(|it| Arc::as_ptr(it).addr()) == other.0.as_ref().map(|it| Arc::as_ptr(it).addr())
    }
}

impl fmt::Debug for Embedded {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Embedded").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Local {
    /// Without its secrets, and with only the config's own grants in its sandbox.
    pub launch: Launch,
    /// The settings of `env`, by name.
    pub env: Vec<(String, Setting)>,
    /// The settings of `args`, by what stands for them in `launch`.
    pub args: Vec<(OsString, Setting)>,
    pub install_scripts: bool,
    pub is_plugin: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Naming {
    /// Names get this prefix, which may be empty, and are made safe for every model provider.
    Prefix(String),
    /// The one server that is wrapped keeps its names exactly.
    Verbatim,
}

impl Naming {
    pub fn prefix(&self) -> &str {
        match self {
            Self::Prefix(prefix) => prefix,
            Self::Verbatim => "",
        }
    }
}

impl Upstream {
    pub fn local(&self) -> Option<&Local> {
        if let Transport::Stdio(local) = &self.transport { Some(local) } else { None }
    }

    pub fn remote(&self) -> Option<&Remote> {
        if let Transport::Http(remote) | Transport::Agent(remote, _) = &self.transport { Some(remote) } else { None }
    }

    pub fn sandbox(&self) -> Option<&Sandbox> {
        self.local()?.launch.sandbox.as_ref()
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.settings().into_iter().filter_map(|(_, setting)| setting.source())
    }

    /// Every string that could hold a secret, with its name or the flag before it.
    pub fn settings(&self) -> Vec<(&str, &Setting)> {
        match &self.transport {
            Transport::Stdio(local) => {
                let flags =
                    local.args.iter().map(|(_, arg)| arg.plain().filter(|arg| is_flag(arg)).unwrap_or_default());
                let args = [""].into_iter().chain(flags).zip(local.args.iter().map(|(_, setting)| setting));
                local.env.iter().map(|(name, setting)| (name.as_str(), setting)).chain(args).collect()
            }
            _ => self.remote().into_iter().flat_map(Remote::settings).collect(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerTable {
    command: Option<String>,
    plugin: Option<PathBuf>,
    args: Option<Vec<Setting>>,
    env: Option<IndexMap<String, Setting>>,
    cwd: Option<PathBuf>,
    sandbox: Option<SandboxSetting>,
    #[serde(default)]
    install_scripts: bool,
    url: Option<Spanned<Setting>>,
    agent: Option<Spanned<Setting>>,
    card: Option<Url>,
    #[serde(default)]
    embedded: bool,
    headers: Option<IndexMap<String, Spanned<Setting>>>,
    oauth: Option<oauth::Settings>,
    prefix: Option<Spanned<String>>,
    #[serde(default)]
    read_only: Globs,
    #[serde(default)]
    shared: bool,
    #[serde(default)]
    sampling: bool,
    pin: Option<bool>,
    #[serde(default)]
    prices: PricesTable,
    currency: Option<Currency>,
    #[serde(default)]
    manifest: Declared,
}

impl ServerTable {
    pub fn embedded() -> Self {
        Self { embedded: true, ..Self::default() }
    }

    pub fn check(mut self, name: &Spanned<String>, folder: &Path) -> Result<ServerConfig, Problem> {
        let problem = |message: &str| Err(Problem::at(name.span(), format!("the server `{name}` {message}")));
        let kinds =
            [self.command.is_some(), self.plugin.is_some(), self.url.is_some(), self.agent.is_some(), self.embedded];
        if kinds.into_iter().filter(|is_it| *is_it).count() != 1 {
            return problem("needs exactly one of `command`, `plugin`, `url` and `agent`");
        }
        let (is_agent, url) = (self.agent.is_some(), self.url.take().or(self.agent.take()));
        let program = match self.command.take() {
            Some(command) if command.contains(' ') && !command.contains('/') => {
                return problem("has a space in its `command`; put its arguments in `args`");
            }
            Some(command) if !command.contains('/') => Some(command.into()),
            command => command.map(PathBuf::from).or(self.plugin.clone()).map(|path| folder.join(path)),
        };
        let transport = match (program, url) {
            _ if self.card.is_some() && !is_agent => return problem("is no `agent`, so it has no `card`"),
            (_, None) if self.headers.is_some() || self.oauth.is_some() => {
                return problem("runs here, so it takes no `headers` or `oauth`");
            }
            (None, _) if self.args.is_some() || self.env.is_some() || self.cwd.is_some() => {
                return problem("is not started by us, so it takes no `args`, `env` or `cwd`");
            }
            (None, _) if matches!(self.sandbox, Some(SandboxSetting::On(_))) => {
                return problem("is not started by us, so no `sandbox` of ours can confine it");
            }
            (Some(program), _) => Transport::Stdio(self.local(program, folder).into()),
            (None, None) => Transport::Embedded(Embedded::default()),
            (None, Some(url)) => {
                let remote = Remote::new(url, self.headers.unwrap_or_default(), self.oauth.unwrap_or_default())?.into();
                if is_agent { Transport::Agent(remote, self.card) } else { Transport::Http(remote) }
            }
        };
        let prefix = match self.prefix {
            None => names::prefix_for(name.get_ref()),
            Some(prefix) if names::prefix_for(prefix.get_ref()) == *prefix.get_ref() => prefix.into_inner(),
            Some(prefix) => {
                let rule = format!("a prefix is at most {MAX_PREFIX_LENGTH} letters, digits, `_` and `-`");
                return Err(Problem::at(prefix.span(), rule));
            }
        };
        let Self { shared, sampling, pin, read_only, .. } = self;
        // An embedded target is the program's own code, and changes with it.
        let (name, folder, pin) = (name.to_string(), folder.into(), pin.unwrap_or(!self.embedded));
        let is_local = matches!(transport, Transport::Stdio(_) | Transport::Embedded(_));
        let manifest = self.manifest.over(&Manifest { is_local, ..Manifest::default() })?;
        let upstream = Upstream { name, transport, folder, shared, sampling, pin };
        Ok(ServerConfig {
            upstream,
            naming: Naming::Prefix(prefix),
            read_only,
            manifest,
            prices: Prices::new(self.prices, self.currency)?,
        })
    }

    fn local(&mut self, program: PathBuf, folder: &Path) -> Local {
        let env: Vec<_> = self.env.take().into_iter().flatten().collect();

        let plain = env.iter().filter_map(|(name, setting)| Some((name.into(), setting.plain()?.into())));
        let stand_in = |(place, setting): (usize, Setting)| {
            (setting.plain().map_or_else(|| format!("(secret argument {place})"), String::from).into(), setting)
        };
        let args: Vec<(OsString, _)> = self.args.take().into_iter().flatten().enumerate().map(stand_in).collect();
        let launch = Launch {
            program: program.into(),
            args: args.iter().map(|(text, _)| text.clone()).collect(),
            env: inherited_environment().chain(plain).collect::<BTreeMap<_, _>>().into_iter().collect(),
            folder: self.cwd.take().map_or(folder.into(), |cwd| folder.join(cwd)),
            sandbox: self.sandbox.take().unwrap_or_default().within(folder),
        };
        Local { launch, env, args, install_scripts: self.install_scripts, is_plugin: self.plugin.is_some() }
    }
}

pub fn inherited_environment() -> impl Iterator<Item = (OsString, OsString)> {
    INHERITED.iter().filter_map(|name| Some((name.into(), env::var_os(name)?)))
}

fn is_flag(argument: &str) -> bool {
    argument.starts_with('-') && !argument.contains('=')
}
