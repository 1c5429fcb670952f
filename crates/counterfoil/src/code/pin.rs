//! What the lock file says of a server's code.

use std::collections::BTreeMap;

use counterfoil_core::digest::Digest;
use serde::{Deserialize, Serialize};

use super::command::{Command, is_same};
use super::{Source, npm, plugin, uv};

/// Made to be committed: it holds nothing private, and nothing that is true only of one machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CodePin {
    /// The part of the command that chooses code.
    pub(super) source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) interpreter: Option<Interpreter>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) files: BTreeMap<String, Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) npm: Option<npm::Locked>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) pypi: Option<uv::Locked>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) plugin: Option<plugin::PluginPin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interpreter {
    pub name: String,
    pub blake3: Digest,
}

impl CodePin {
    pub(super) fn new(source: String) -> Self {
        Self { source, interpreter: None, files: BTreeMap::new(), npm: None, pypi: None, plugin: None }
    }

    /// False if the config now names another package, program or script. Reads no file.
    pub fn is_for(&self, source: &Source) -> bool {
        let identity = match source.publishers {
            Some(_) => Ok(plugin::identity(source.launch)),
            None => Command::parse(source.launch).map(|command| command.identity(source.launch)),
        };
        identity.is_ok_and(|identity| is_same(&identity, &self.source))
    }

    /// One line for each package or file.
    pub fn lines(&self) -> Vec<String> {
        let packages = self.npm.iter().flat_map(npm::Locked::lines).chain(self.pypi.iter().flat_map(uv::Locked::lines));
        let files = self.files.iter().map(|(name, digest)| format!("{name} {digest:.16}", digest = digest.to_string()));
        let interpreter =
            self.interpreter.iter().map(|it| format!("{} (interpreter) {:.16}", it.name, it.blake3.to_string()));
        self.plugin.iter().flat_map(plugin::PluginPin::lines).chain(packages).chain(files).chain(interpreter).collect()
    }
}
