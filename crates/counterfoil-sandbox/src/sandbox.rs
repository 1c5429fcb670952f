//! What a confined tree may reach, and how much of that a host can enforce.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{HostRule, platform};

/// Paths are absolute, name files or folders, and may pass through symlinks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sandbox {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Readable and executable even inside `hidden`, and not writable under a `write` grant on it or above it.
    pub code: Vec<PathBuf>,
    /// Out of reach under any grant, whether or not they exist yet, and however often they are replaced.
    /// So are the drafts beside each: `.NAME.*` and `NAME~`.
    pub hidden: Vec<PathBuf>,
    /// Made if missing, and kept. Temporary folders go beside it, in `HOME.tmp`.
    pub home: PathBuf,
    pub network: Network,
    /// In bytes. A limit that is given must be enforced; without one there is a default where the host allows.
    pub memory: Option<u64>,
    /// Threads count too. Otherwise like `memory`.
    pub processes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Network {
    #[default]
    Off,
    Hosts(Vec<HostRule>),
    Open,
}

impl Sandbox {
    /// Says what this host would enforce. It is cheap, and a launch does it again.
    pub fn check(&self) -> Result<Enforced, Unenforceable> {
        platform::check(self)
    }
}

/// Displays as a short list of words, such as `files network=off sockets processes memory pids`.
#[derive(Clone, Debug)]
pub struct Enforced {
    pub(crate) words: Vec<&'static str>,
    pub(crate) gaps: Vec<String>,
}

impl Enforced {
    /// A sentence on each thing that is not limited, or does not work, on this host.
    pub fn gaps(&self) -> Vec<String> {
        self.gaps.clone()
    }
}

impl fmt::Display for Enforced {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.words.join(" "))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{missing}; {choices}")]
pub struct Unenforceable {
    pub(crate) missing: String,
    pub(crate) choices: String,
}
