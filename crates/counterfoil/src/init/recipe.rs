//! How a server is run or reached, in a form that can be compared whichever file it came from.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use super::variables::{Syntax, Text, Translator};
use super::{Places, secrets};
use crate::files;

#[derive(Clone)]
pub enum Recipe {
    Local(Local),
    Remote { url: Value, headers: Values },
}

#[derive(Clone)]
pub struct Local {
    pub command: PathBuf,
    pub args: Vec<Value>,
    pub env: Values,
    pub cwd: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Value {
    pub text: Text,
    pub is_secret: bool,
}

pub type Values = BTreeMap<String, Value>;

impl Value {
    pub fn new(name: &str, text: Text) -> Result<Self, String> {
        match secrets::is_secret(name, &text) {
            true if text.has_variables => {
                Err("a value mixes a secret with a variable; make it one or the other".into())
            }
            is_secret => Ok(Self { text, is_secret }),
        }
    }

    pub fn plain(text: Text) -> Self {
        Self { text, is_secret: false }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.text.written == other.text.written
    }
}

impl Recipe {
    /// Reads a `[servers.NAME]` table of the config, unless it has what no client's entry could.
    pub fn from_config(table: &toml::Value, places: &Places) -> Option<Self> {
        let folder = places.config.parent()?;
        let text = |value: &toml::Value| {
            let (syntax, used) = (Syntax::Config, BTreeMap::new());
            Translator { syntax, home: &places.home, project: None, used }.translate(value.as_str()?).ok()
        };
        let value = |value: &toml::Value| match value.get("file") {
            Some(file) => Some(Value::plain(Text::literal(&files::read_text(&folder.join(text(file)?.now)).ok()?))),
            None => text(value).map(Value::plain),
        };
        let values = |key: &str| -> Option<Values> {
            let pairs = table.get(key).and_then(toml::Value::as_table).into_iter().flatten();
            pairs.map(|(name, it)| Some((name.clone(), value(it)?))).collect()
        };
        if let Some(url) = table.get("url") {
            return Some(Self::Remote { url: value(url)?, headers: values("headers")? });
        }
        let args = table.get("args").and_then(toml::Value::as_array).into_iter().flatten();
        Some(Self::Local(Local {
            command: which::which_in(text(table.get("command")?)?.now, env::var_os("PATH"), folder).ok()?,
            args: args.map(value).collect::<Option<_>>()?,
            env: values("env")?,
            cwd: table.get("cwd").and_then(text).map(|cwd| folder.join(cwd.now)),
        }))
    }

    /// Whether this is the same server as a client's, apart from variables that may have been added to it.
    pub fn serves(&self, entry: &Self, is_added: impl Fn(&str) -> bool) -> bool {
        match (self, entry) {
            (Self::Local(ours), Self::Local(theirs)) => {
                let own = ours.env.iter().filter(|(name, _)| theirs.env.contains_key(*name) || !is_added(name));
                (&ours.command, &ours.args, &ours.cwd) == (&theirs.command, &theirs.args, &theirs.cwd)
                    && own.eq(&theirs.env)
            }
            (Self::Remote { url, headers }, Self::Remote { url: their_url, headers: their_headers }) => {
                (url, headers) == (their_url, their_headers)
            }
            _ => false,
        }
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let (unnamed, named) = match self {
            Self::Local(local) => (local.args.as_slice(), &local.env),
            Self::Remote { url, headers } => (std::slice::from_ref(url), headers),
        };
        unnamed.iter().chain(named.values()).filter(|value| value.is_secret).map(|value| value.text.now.as_str())
    }
}

impl Local {
    pub fn program(&self) -> &str {
        self.command.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The word as an absolute path, if it is one or names something in the server's working folder.
    pub fn path_of(&self, word: &str) -> Option<PathBuf> {
        let relative = || self.cwd.as_ref().map(|cwd| cwd.join(word)).filter(|path| !word.is_empty() && path.exists());
        let path = if word.starts_with('/') { Path::new(word).into() } else { relative()? };
        Some(path.components().collect())
    }
}
