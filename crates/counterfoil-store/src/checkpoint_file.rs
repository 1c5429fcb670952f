//! The latest checkpoint, kept outside the database so that a rollback of the database shows.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::{fs, str};

use counterfoil_core::keys::VerifierKey;
use counterfoil_core::log::Checkpoint;

use crate::{CHECKPOINT_FILE, Error, Result};

/// The checkpoint and its signed note.
pub fn read(folder: &Path, key: &VerifierKey) -> Result<Option<(Checkpoint, String)>> {
    match fs::read_to_string(folder.join(CHECKPOINT_FILE)) {
        Ok(note) => Ok(Some((Checkpoint::verify(&note, key).map_err(|flaw| Error::Contradicted(flaw.into()))?, note))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// A power cut leaves this note or an earlier one, and either is true.
pub fn write(folder: &Path, note: &str) -> Result<()> {
    let draft = folder.join(CHECKPOINT_FILE).with_extension("new");
    let mut file = crate::database::private_file().truncate(true).open(&draft)?;
    file.write_all(note.as_bytes())?;
    file.sync_data()?;
    Ok(fs::rename(draft, folder.join(CHECKPOINT_FILE))?)
}
