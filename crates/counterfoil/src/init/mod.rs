//! Moves the servers of a user's MCP clients behind the gateway, and back.
//!
//! [`Plan::make`] only reads. [`Plan::apply`] writes in an order that is safe to stop at any point: secrets, the
//! lock, the config, and then for each client its backup and its file. A client never points at what is not there yet.

mod apply;
mod backups;
mod clients;
mod document;
mod draft;
mod entry;
mod environment;
mod git;
mod grants;
mod plan;
mod profiles;
mod recipe;
mod rules;
mod secrets;
mod source;
mod text_file;
mod trial;
mod variables;

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;

pub use apply::{Applied, Progress};
pub use backups::{Restored, undo};
pub use grants::{Confinement, Grants};
pub use plan::{Member, Plan, Server, Stay};
pub use source::Source;

use crate::state::State;

/// Where things are for this user. Every path is absolute.
pub struct Places {
    pub home: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
    /// Where clients keep their settings.
    settings: PathBuf,
    /// Where servers may keep data, which the state folder is hidden from.
    data: PathBuf,
    executable: PathBuf,
}

impl Places {
    pub fn find(config: &Path) -> Result<Self> {
        let folders = etcetera::choose_base_strategy().context("there is no home folder; set HOME")?;
        let state = State::default_folder().context("there is no state folder; set COUNTERFOIL_HOME")?;
        let running = env::current_exe().context("cannot tell where this executable is")?;
        // A link on PATH outlives an upgrade; the versioned file that it leads to may not.
        let link = which::which("counterfoil").ok().filter(|link| is_same_file(link, &running));
        Ok(Self {
            home: folders.home_dir().into(),
            config: path::absolute(config)?,
            state: path::absolute(state)?,
            settings: folders.config_dir(),
            data: folders.data_dir().join("counterfoil-servers"),
            executable: path::absolute(link.unwrap_or(running))?,
        })
    }

    /// The path as people write it, with `~` for the home folder.
    pub fn short(&self, path: &Path) -> String {
        match path.strip_prefix(&self.home) {
            Ok(rest) => Path::new("~").join(rest).components().as_path().display().to_string(),
            Err(_) => path.display().to_string(),
        }
    }

    /// Opens the state folder, and keeps any other `init` out for as long as the file is held.
    fn claim(&self) -> Result<(State, fs::File)> {
        let state = State::open(&self.state)?;
        let claim = fs::File::create(state.folder().join("init.lock"))?;
        claim.try_lock().context("another `counterfoil init` is running")?;
        Ok((state, claim))
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one == other || one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

/// Letters, digits and single `-` or `_`, so that no name starts with another's `NAME__`.
fn slug(name: &str) -> String {
    let is_kept = |char: char| char.is_ascii_alphanumeric() || char == '_';
    let words = name.split(|char| !is_kept(char)).flat_map(|word| word.split("__")).map(|word| word.trim_matches('_'));
    let slug = format!("{:.32}", words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-"));
    if slug.is_empty() { "server".into() } else { slug.trim_end_matches(['-', '_']).into() }
}

/// The name, or the first of `NAME-2`, `NAME-3`… that is free.
fn unique(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut numbered = (2..usize::MAX).map(|number| format!("{name}-{number}"));
    if is_taken(name) { numbered.find(|name| !is_taken(name)).unwrap_or_default() } else { name.into() }
}
