//! Tells a dead process's open calls from a neighbour's: each process holds a lock on its own file.
//! All of this happens under the write lock, so nobody sees a file before it is locked.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub struct Liveness {
    folder: PathBuf,
    name: String,
    _held: NamedTempFile,
}

impl Liveness {
    pub fn claim(state: &Path) -> io::Result<Self> {
        let folder = state.join("processes");
        fs::create_dir_all(&folder)?;
        let held = tempfile::Builder::new().prefix("").rand_bytes(12).tempfile_in(&folder)?;
        held.as_file().lock()?;
        let name = held.path().file_name().unwrap_or_default().to_string_lossy().into();
        Ok(Self { folder, name, _held: held })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_alive(state: &Path, name: &str) -> bool {
        File::open(state.join("processes").join(name)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// The names of the processes that are alive. The files of the others are removed.
    pub fn survey(&self) -> io::Result<HashSet<String>> {
        let mut alive = HashSet::from([self.name.clone()]);
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let probe = File::open(entry.path()).map_err(TryLockError::Error).and_then(|file| file.try_lock());
            match probe {
                Ok(()) => drop(fs::remove_file(entry.path())),
                Err(TryLockError::WouldBlock) => drop(alive.insert(entry.file_name().to_string_lossy().into())),
                // Its process has just left.
                Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::NotFound => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(alive)
    }
}
