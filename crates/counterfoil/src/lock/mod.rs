//! `counterfoil.lock`: each server's code and definitions, as its user last accepted them.

mod change;
mod compare;
mod pin;
mod sightings;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use counterfoil_core::content::ContentId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use change::Change;
pub use compare::{is_same, mentions_time_zone, without_time_zones};
pub use pin::{ClientKind, Offer, Pin, Text};
pub use sightings::{Held, Sightings};

use crate::files;

pub const FILE_NAME: &str = "counterfoil.lock";
const FORMAT: u32 = 1;
const HEADER: &str = "# Written by Counterfoil, and fit to commit. `counterfoil lock --update` accepts changes.\n";

type Pins = BTreeMap<String, Arc<Pin>>;

pub struct Lock {
    /// Absent when there is no config, and so nothing is pinned.
    path: Option<PathBuf>,
    /// Nothing may be added.
    pub is_frozen: bool,
    loaded: Mutex<(Option<Stamp>, Arc<Content>)>,
    /// That of the config in force.
    layout: Mutex<Option<ContentId>>,
}

type Stamp = (u64, u64, i64, i64);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Content {
    version: u32,
    /// The catalog's number. It grows with each change to a pin, or to how the config lays the servers out.
    #[serde(default)]
    generation: u64,
    layout: Option<ContentId>,
    #[serde(default)]
    servers: Pins,
}

#[derive(Debug, thiserror::Error)]
#[error("{} cannot be {verb}: {cause}", path.display())]
pub struct LockError {
    path: PathBuf,
    verb: &'static str,
    cause: io::Error,
}

impl Lock {
    pub fn open(path: Option<PathBuf>, is_frozen: bool) -> Result<Self, LockError> {
        let lock = Self { path, is_frozen, loaded: Mutex::default(), layout: Mutex::default() };
        lock.refresh()?;
        Ok(lock)
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.path.clone()
    }

    /// A pin is the same `Arc` for as long as it says the same.
    pub fn get(&self, server: &str) -> Option<Arc<Pin>> {
        self.loaded.lock().1.servers.get(server).cloned()
    }

    /// The same `Arc` for as long as the file says the same.
    pub fn content(&self) -> Arc<Content> {
        self.loaded.lock().1.clone()
    }

    /// Gives a config's layout the next generation, unless the lock has that layout already.
    /// Where the lock cannot be written, [`Content::generation_of`] counts it all the same.
    pub fn publish(&self, layout: ContentId) {
        *self.layout.lock() = Some(layout);
        let content = self.content();
        if !self.is_frozen && content.version == FORMAT && content.layout != Some(layout) {
            let _ = self.edit(|_| ()).inspect_err(|error| tracing::debug!("{error}"));
        }
    }

    /// Takes up what other processes have written. After an error, what was read before still holds.
    pub fn refresh(&self) -> Result<(), LockError> {
        let Some(path) = &self.path else { return Ok(()) };
        let stamp = fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
        let (known, content) = &mut *self.loaded.lock();
        if stamp != *known {
            let mut fresh = read(path).map_err(|cause| LockError { path: path.clone(), verb: "read", cause })?;
            for (name, pin) in &mut fresh.servers {
                content.servers.get(name).filter(|old| *old == pin).inspect(|old| pin.clone_from(old));
            }
            *known = stamp;
            if fresh != **content {
                *content = fresh.into();
            }
        }
        Ok(())
    }

    /// Changes the pins as they are on disk now. The file is replaced whole or not at all. Blocks.
    pub fn edit(&self, change: impl FnOnce(&mut Pins)) -> Result<(), LockError> {
        let Some(path) = &self.path else { return Ok(()) };
        let edit = || {
            let path = path.canonicalize().unwrap_or(path.clone());
            let folder = File::open(path.parent().unwrap_or(&path))?;
            folder.lock()?;
            let before = read(&path)?;
            let mut after = Content { version: FORMAT, layout: self.layout.lock().or(before.layout), ..before.clone() };
            change(&mut after.servers);
            if after == before {
                return Ok(());
            }
            after.generation += 1;
            let text = toml::to_string_pretty(&after).map_err(io::Error::other)?;
            let mut draft = File::create(draft_of(&path))?;
            draft.write_all([HEADER, &text].concat().as_bytes())?;
            draft.sync_all()?;
            fs::rename(draft_of(&path), &path)?;
            folder.sync_all()
        };
        edit().map_err(|cause| LockError { path: path.clone(), verb: "written", cause })?;
        self.loaded.lock().0 = None;
        self.refresh()
    }
}

impl Content {
    pub fn generation_of(&self, layout: ContentId) -> u64 {
        self.generation + u64::from(self.layout != Some(layout))
    }
}

/// The sandbox hides such a name along with the file's own.
fn draft_of(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()))
}

fn read(path: &Path) -> io::Result<Content> {
    #[derive(Deserialize)]
    struct Format {
        version: u32,
    }
    let text = match files::read_text(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Content::default()),
        // A checkout that turns line ends into CRLF must not change what multi-line strings say.
        text => text?.replace("\r\n", "\n"),
    };
    match (toml::from_str::<Content>(&text), || toml::from_str::<Format>(&text)) {
        (Ok(content), _) if content.version == FORMAT => Ok(content),
        (_, format) if format().is_ok_and(|it| it.version != FORMAT) => {
            Err(io::Error::other("it is from a newer Counterfoil"))
        }
        (outcome, _) => {
            let cause = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            Err(io::Error::other(format!("{cause}Restore it, or remove it to pin every server afresh.")))
        }
    }
}
