//! What running gateways have seen a server do, kept for `status` and `lock --update`, which may
//! not see the same in a server that they start themselves.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{ClientKind, Offer};

const MAX_BLOCKED_HOSTS: usize = 50;
/// What a server has stopped doing is forgotten. What it still does is seen again.
const MAX_AGE: Duration = Duration::from_hours(24);

/// One server's. Nothing here grants anything, so a write that fails or is lost is no fault.
pub struct Sightings {
    pub folder: PathBuf,
}

/// Definitions that were held, and whom they were offered to.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub client: Option<ClientKind>,
    pub offer: Offer,
}

impl Sightings {
    pub fn held(&self) -> Held {
        self.read("held.json")
    }

    pub fn edit_held(&self, change: impl FnOnce(&mut Held)) {
        self.edit("held.json", change);
    }

    pub fn blocked_hosts(&self) -> Vec<String> {
        self.read("blocked.json")
    }

    /// Returns whether it is news.
    pub fn note_blocked(&self, host: &str) -> bool {
        self.edit("blocked.json", |hosts: &mut Vec<String>| {
            if !hosts.iter().any(|known| known == host) {
                hosts.drain(..hosts.len().saturating_sub(MAX_BLOCKED_HOSTS - 1));
                hosts.push(host.into());
            }
        })
    }

    fn read<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let read = || {
            let path = self.folder.join(name);
            let age = path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
            serde_json::from_slice(&fs::read(path).ok().filter(|_| age < MAX_AGE)?).ok()
        };
        read().unwrap_or_default()
    }

    fn edit<T: Serialize + DeserializeOwned + Default + Clone + PartialEq>(
        &self,
        name: &str,
        change: impl FnOnce(&mut T),
    ) -> bool {
        let before: T = self.read(name);
        let mut after = before.clone();
        change(&mut after);
        let write = || {
            fs::create_dir_all(&self.folder)?;
            let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            fs::write(draft.path(), serde_json::to_vec(&after)?)?;
            draft.persist(self.folder.join(name)).map_err(|failed| failed.error)
        };
        after != before && write().inspect_err(|error| tracing::debug!("cannot write {name}: {error}")).is_ok()
    }
}
