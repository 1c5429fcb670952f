//! A string of the config that may be fetched from elsewhere.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::de::{Error, MapAccess, Visitor, value};
use serde::{Deserialize, Deserializer};

use super::Masks;
use crate::files;

/// Long enough for a password manager to ask its user.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Clone, PartialEq)]
pub enum Setting {
    Plain(String),
    /// Fetched each time its server starts, and never shown.
    Secret {
        prefix: String,
        source: Source,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Variable(String),
    File(PathBuf),
    Command(Vec<String>),
}

impl Setting {
    pub fn plain(&self) -> Option<&str> {
        if let Self::Plain(text) = self { Some(text) } else { None }
    }

    pub fn source(&self) -> Option<&Source> {
        if let Self::Secret { source, .. } = self { Some(source) } else { None }
    }

    /// `name` is its variable's or header's, and `folder` is the config's.
    pub async fn fetch(&self, name: &str, folder: &Path, masks: &Masks) -> Result<String, String> {
        let (prefix, source) = match self {
            Self::Plain(text) => return Ok(text.clone()),
            Self::Secret { prefix, source } => (prefix, source),
        };
        let secret = match source {
            Source::Command(words) => run(words, folder, masks).await,
            _ => source.peek(folder),
        };
        let secret = secret.map_err(|cause| format!("its secret from {source} cannot be read: {cause}"))?;
        masks.add(name, &secret);
        Ok(format!("{prefix}{secret}"))
    }
}

impl Source {
    /// The secret, if reading it runs nothing.
    pub fn peek(&self, folder: &Path) -> Result<String, String> {
        match self {
            Self::Variable(name) => filled(&std::env::var(name).or(Err("it is not set"))?),
            Self::File(path) => filled(&files::read_text(&folder.join(path)).map_err(|error| error.to_string())?),
            Self::Command(_) => Err("it has not been run".into()),
        }
    }
}

async fn run(words: &[String], folder: &Path, masks: &Masks) -> Result<String, String> {
    let (program, args) = words.split_first().ok_or("the command is empty")?;
    let mut command = tokio::process::Command::new(program);
    // Our own standard streams may be a client's connection.
    command.args(args).current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(COMMAND_TIMEOUT, command.output()).await.or(Err("it took too long"))?;
    let output = output.map_err(|error| error.to_string())?;
    if !output.status.success() {
        // It may have failed after printing the secret.
        masks.add("", String::from_utf8_lossy(&output.stdout).trim());
        let said = masks.text(&String::from_utf8_lossy(&output.stderr)).into_owned();
        return Err(format!("{}: {}", output.status, counterfoil_core::text::clip(said.trim(), 300)));
    }
    filled(&files::decode(&output.stdout).map_err(|error| error.to_string())?)
}

/// Editors and commands add line ends, which are no part of a secret.
fn filled(text: &str) -> Result<String, String> {
    Some(text.trim()).filter(|secret| !secret.is_empty()).map(String::from).ok_or("it is empty".into())
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(out, "the variable {name}"),
            Self::File(path) => write!(out, "the file {}", path.display()),
            Self::Command(words) => write!(out, "the command `{}`", words.first().map_or("", String::as_str)),
        }
    }
}

/// A plain value may be a secret too.
impl fmt::Debug for Setting {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Setting").field(&self.source()).finish()
    }
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TextOrTable)
    }
}

struct TextOrTable;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    env: Option<String>,
    file: Option<PathBuf>,
    command: Option<Vec<String>>,
    #[serde(default)]
    prefix: String,
}

impl<'de> Visitor<'de> for TextOrTable {
    type Value = Setting;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string, or a secret such as { file = \"token.txt\" }")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Setting, E> {
        Ok(Setting::Plain(text.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Setting, A::Error> {
        let Table { env, file, command, prefix } = Table::deserialize(value::MapAccessDeserializer::new(map))?;
        match (env.map(Source::Variable), file.map(Source::File), command.map(Source::Command)) {
            (Some(source), None, None) | (None, Some(source), None) | (None, None, Some(source)) => {
                Ok(Setting::Secret { prefix, source })
            }
            _ => Err(A::Error::custom("a secret needs exactly one of `env`, `file` and `command`")),
        }
    }
}
