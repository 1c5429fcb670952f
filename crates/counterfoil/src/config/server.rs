//! A `[servers.NAME]` table.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use counterfoil_core::names::{self, MAX_PREFIX_LENGTH};
use counterfoil_core::rules::Globs;
use counterfoil_sandbox::Launch;
use http::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;
use url::Url;

use super::problem::Problem;
use crate::oauth;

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
}

/// The part of a server's config that a running server depends on.
#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    pub name: String,
    pub transport: Transport,
    /// One process, or one session, serves every agent.
    pub shared: bool,
    pub sampling: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    Stdio(Launch),
    Http(Box<Remote>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub url: Url,
    pub headers: HeaderMap,
    pub oauth: oauth::Settings,
}

impl Remote {
    /// If so, there is no signing in.
    pub fn has_credentials(&self) -> bool {
        self.headers.contains_key(http::header::AUTHORIZATION) || !self.url.username().is_empty()
    }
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerTable {
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    cwd: Option<PathBuf>,
    url: Option<Spanned<Url>>,
    headers: Option<IndexMap<String, Spanned<String>>>,
    oauth: Option<oauth::Settings>,
    prefix: Option<Spanned<String>>,
    #[serde(default)]
    read_only: Globs,
    #[serde(default)]
    shared: bool,
    #[serde(default)]
    sampling: bool,
    sandbox: Option<IgnoredAny>,
    pin: Option<bool>,
}

impl ServerTable {
    pub fn asks_for_confinement(&self) -> bool {
        self.sandbox.is_some() || self.pin.is_some()
    }

    pub fn check(self, name: &Spanned<String>, folder: &Path) -> Result<ServerConfig, Problem> {
        let problem = |message: &str| Err(Problem::at(name.span(), format!("the server `{name}` {message}")));
        let transport = match (self.command, self.url) {
            (Some(_), None) if self.headers.is_some() || self.oauth.is_some() => {
                return problem("has a `command`, so it takes no `headers` or `oauth`");
            }
            (None, Some(_)) if self.args.is_some() || self.env.is_some() || self.cwd.is_some() => {
                return problem("has a `url`, so it takes no `args`, `env` or `cwd`");
            }
            (Some(command), None) if command.contains(' ') && !command.contains('/') => {
                return problem("has a space in its `command`; put its arguments in `args`");
            }
            (Some(command), None) => {
                let mut env: BTreeMap<OsString, _> =
                    INHERITED.iter().filter_map(|name| Some((name.into(), env::var_os(name)?))).collect();
                env.extend(self.env.into_iter().flatten().map(|(name, value)| (name.into(), value.into())));
                Transport::Stdio(Launch {
                    program: if command.contains('/') { folder.join(command).into() } else { command.into() },
                    args: self.args.into_iter().flatten().map(OsString::from).collect(),
                    env: env.into_iter().collect(),
                    folder: self.cwd.map_or(folder.into(), |cwd| folder.join(cwd)),
                })
            }
            (None, Some(url)) if matches!(url.get_ref().scheme(), "http" | "https") => {
                let headers = self.headers.into_iter().flatten().map(header).collect::<Result<_, _>>()?;
                Transport::Http(Remote { url: url.into_inner(), headers, oauth: self.oauth.unwrap_or_default() }.into())
            }
            (None, Some(url)) => return Err(Problem::at(url.span(), "a URL must start with http:// or https://")),
            _ => return problem("needs either a `command` or a `url`"),
        };
        let prefix = match self.prefix {
            None => names::prefix_for(name.get_ref()),
            Some(prefix) if names::prefix_for(prefix.get_ref()) == *prefix.get_ref() => prefix.into_inner(),
            Some(prefix) => {
                let rule = format!("a prefix is at most {MAX_PREFIX_LENGTH} letters, digits, `_` and `-`");
                return Err(Problem::at(prefix.span(), rule));
            }
        };
        let upstream = Upstream { name: name.to_string(), transport, shared: self.shared, sampling: self.sampling };
        Ok(ServerConfig { upstream, naming: Naming::Prefix(prefix), read_only: self.read_only })
    }
}

fn header((name, value): (String, Spanned<String>)) -> Result<(HeaderName, HeaderValue), Problem> {
    let invalid =
        || Problem::at(value.span(), format!("the header `{name}` holds a character that HTTP does not allow"));
    let mut checked: HeaderValue = value.get_ref().trim().parse().map_err(|_| invalid())?;
    checked.set_sensitive(true);
    Ok((name.parse().map_err(|_| invalid())?, checked))
}
