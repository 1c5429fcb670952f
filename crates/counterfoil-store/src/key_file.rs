//! Private keys on disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use counterfoil_core::keys::{SigningKey, VerifierKey};

use crate::{Error, KEY_FILE, Result};

/// Writes a new key, readable by its owner alone. Fails if the file exists.
pub fn create(path: &Path) -> io::Result<SigningKey> {
    let (key, path) = (SigningKey::from_seed(rand::random()).map_err(io::Error::other)?, std::path::absolute(path)?);
    let folder = path.parent().unwrap_or(&path);
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", key.to_jwk())?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(&path)?;
    File::open(folder)?.sync_all()?;
    Ok(key)
}

/// Of processes that race to make it, all end up with the same key.
pub fn read_or_create(path: &Path) -> io::Result<SigningKey> {
    match path.try_exists().and_then(|exists| if exists { read(path) } else { create(path) }) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => read(path),
        outcome => outcome,
    }
}

pub(crate) fn read(path: &Path) -> io::Result<SigningKey> {
    let name = path.file_name().unwrap_or_default().display();
    let text = fs::read_to_string(path).map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?;
    SigningKey::from_jwk(&text).map_err(|error| io::Error::other(format!("{name} is {error}")))
}

/// Where a rotation keeps the new key until the log and its checkpoint have taken it up.
pub(crate) fn next_path(folder: &Path) -> PathBuf {
    folder.join(format!("{KEY_FILE}.next"))
}

/// The log's key. `named` is the one that its last rotation names, if it has had any.
pub(crate) fn current(folder: &Path, named: Option<&VerifierKey>) -> Result<SigningKey> {
    let Some(named) = named else { return Ok(read(&folder.join(KEY_FILE))?) };
    // In this order, since a rotation may be renaming the one to the other.
    let held = [next_path(folder), folder.join(KEY_FILE)].into_iter().filter_map(|path| read(&path).ok());
    held.map(|key| key.for_log(named.name())).find(|key| key.public() == named).ok_or(Error::OtherKey)
}
