//! A tree's home and temporary folders.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A temporary folder, which is locked while in use and removed when dropped.
pub struct Scratch {
    pub path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// Makes `home` too. The folder is not inside it, where a server could leave a symlink in its place.
    pub fn beside(home: &Path) -> io::Result<Self> {
        let all = home.with_added_extension("tmp");
        for folder in [home, &all] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        let turn = File::open(&all)?;
        turn.lock()?;
        // What is not locked was left by a keeper that was killed.
        for entry in fs::read_dir(&all)?.flatten() {
            if File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let path =
            tempfile::Builder::new().prefix("").permissions(Permissions::from_mode(0o700)).tempdir_in(all)?.keep();
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
