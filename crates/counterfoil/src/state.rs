//! The private folder that holds the key, the store and sign-ins.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use counterfoil_core::keys::SigningKey;
use counterfoil_store::{DATABASE_FILE, MissingCheckpoint, Store};
use etcetera::BaseStrategy;
use jiff::Timestamp;
use uuid::Uuid;

const KEY_FILE: &str = "key.jwk";

#[derive(Clone)]
pub struct State {
    folder: PathBuf,
    key: Arc<SigningKey>,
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

    /// Makes the folder and the key on first use.
    pub fn open(folder: &Path) -> Result<Self, StateError> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let folder = folder.canonicalize()?;
            Ok(Self { key: load_key(&folder)?.into(), folder })
        };
        open().map_err(|cause| StateError { folder: folder.into(), cause })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn key(&self) -> &SigningKey {
        &self.key
    }

    pub fn sign_ins(&self) -> PathBuf {
        self.folder.join("sign-ins")
    }

    pub fn open_store(&self, if_missing: MissingCheckpoint) -> counterfoil_store::Result<Store> {
        Store::open(&self.folder, self.key.clone(), if_missing)
    }
}

fn load_key(folder: &Path) -> io::Result<SigningKey> {
    // In this order, since another process may be making both right now, the key first.
    let (has_store, path) = (folder.join(DATABASE_FILE).exists(), folder.join(KEY_FILE));
    if !path.try_exists()? {
        if has_store {
            return Err(io::Error::other(format!("it has a log, but {KEY_FILE}, which signed it, is gone")));
        }
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(draft, "{}", SigningKey::from_seed(rand::random()).map_err(io::Error::other)?.to_jwk())?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(&path) {
            Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => return Err(lost.error),
            _ => fs::File::open(folder)?.sync_all()?,
        }
    }
    SigningKey::from_jwk(&fs::read(path)?).map_err(|error| io::Error::other(format!("{KEY_FILE} is {error}")))
}

/// An id that sorts by time, which keeps the store's index compact.
pub fn new_id(now: Timestamp) -> Uuid {
    uuid::Builder::from_unix_timestamp_millis(now.as_millisecond().unsigned_abs(), &rand::random()).into_uuid()
}

/// Text that nobody can guess.
pub fn new_secret() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}
