//! The private folder that holds the keys, the store and sign-ins.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use counterfoil_core::keys::SigningKey;
pub use counterfoil_store::new_id;
use counterfoil_store::{Actor, MissingCheckpoint, Store, key_file};
use etcetera::BaseStrategy;
use jiff::Timestamp;

#[derive(Clone)]
pub struct State {
    folder: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("the state folder {} cannot be used: {cause}", folder.display())]
pub struct StateError {
    folder: PathBuf,
    cause: io::Error,
}

impl State {
    /// `COUNTERFOIL_HOME`, else the user's state folder.
    pub fn default_folder() -> Option<PathBuf> {
        let chosen = std::env::var_os("COUNTERFOIL_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        chosen.or_else(Self::usual_folder)
    }

    pub fn usual_folder() -> Option<PathBuf> {
        Some(etcetera::choose_base_strategy().ok()?.state_dir()?.join("counterfoil"))
    }

    /// Makes the folder on first use.
    pub fn open(folder: &Path) -> Result<Self, StateError> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            Ok(Self { folder: folder.canonicalize()? })
        };
        open().map_err(|cause| StateError { folder: folder.into(), cause })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// What the owner approves calls with. It is made on first use.
    pub fn owner_key(&self) -> io::Result<SigningKey> {
        key_file::read_or_create(&self.folder.join("owner.jwk"))
    }

    /// What ties a remote agent's task to the caller that began it.
    pub fn handle_key(&self) -> io::Result<SigningKey> {
        key_file::read_or_create(&self.folder.join("handles.jwk"))
    }

    pub fn sign_ins(&self) -> PathBuf {
        self.folder.join("sign-ins")
    }

    pub fn open_store(&self, if_missing: MissingCheckpoint) -> counterfoil_store::Result<Store> {
        Store::open(&self.folder, if_missing)
    }
}

/// This agent, doing something now.
pub fn actor(agent: &str) -> Actor<'_> {
    let time = Timestamp::now();
    Actor { event: new_id(time), time, agent }
}

/// Text that nobody can guess.
pub fn new_secret() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}
