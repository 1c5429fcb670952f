//! Installed trees. Each is in a folder named after its pin, and counts only once a record there names it.
//!
//! ```text
//! KEY.lock          held while installing; its time is when KEY was last used
//! KEY/record.json   written last
//! KEY/tree-XXXXXX/  never reused, so an installer that outlived its gateway can spoil nothing
//! ```

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use counterfoil_core::digest::Digest;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::error::{At, CodeError, Result};
use super::hashing::{Cache, Hashed, Scope, name_for};
use super::{CodePin, read_json, write_whole};

const RECORD: &str = "record.json";
const KEPT_UNUSED: Duration = Duration::from_hours(90 * 24);

/// What to do about a tree that has changed since it was installed.
#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    Refuse,
    Repair,
    Skip,
}

#[derive(Serialize, Deserialize)]
struct Record {
    tree: PathBuf,
    digest: Digest,
    /// A link to the interpreter that the tree fits, and where it led.
    fits: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone)]
pub struct Installs {
    folder: PathBuf,
    cache: Cache,
}

impl Installs {
    pub fn new(folder: PathBuf, cache: Cache) -> Self {
        Self { folder, cache }
    }

    pub fn scratch(&self) -> Result<TempDir> {
        new_folder(&self.folder, "scratch-")
    }

    /// `install` fills an empty folder. If it returns a link, the tree is installed again when that leads elsewhere.
    pub fn tree(
        &self,
        key: &impl Serialize,
        check: Check,
        install: impl FnOnce(&Path) -> Result<Option<PathBuf>>,
    ) -> Result<(PathBuf, Option<Hashed>)> {
        // A tree may hold its own path, and a home folder may be shared by unlike machines.
        let (folder, _lock) = self.claim(&(key, self.folder.as_os_str(), std::env::consts::ARCH))?;
        let old = read_json::<Record>(&folder.join(RECORD)).filter(|record| record.tree.exists());
        if let Some(record) = &old {
            let hashed = (check != Check::Skip).then(|| self.cache.hash(&record.tree, Scope::Tree)).transpose()?;
            let changed = hashed.as_ref().map_or(Vec::new(), |it| self.cache.differences(Some(&record.digest), it));
            let fits = record.fits.iter().all(|(link, target)| link.canonicalize().is_ok_and(|now| now == *target));
            if changed.is_empty() && fits {
                return Ok((record.tree.clone(), hashed));
            }
            if !changed.is_empty() && check == Check::Refuse {
                return Err(CodeError::Changed(changed));
            }
        }
        // The tree that is being replaced stays, as a server may be running from it.
        let leftovers = entries(&folder).filter(|path| old.as_ref().is_none_or(|old| old.tree != *path));
        leftovers.for_each(|path| drop(fs::remove_dir_all(path)));

        let tree = new_folder(&folder, "tree-")?;
        let fits = install(tree.path())?.map(|link| link.canonicalize().at(&link).map(|target| (link, target)));
        let hashed = self.cache.hash(tree.path(), Scope::Tree)?;
        let record = Record { fits: fits.transpose()?, digest: hashed.digest, tree: tree.keep() };
        write_whole(&folder.join(RECORD), &record)?;
        self.sweep();
        Ok((record.tree, (check != Check::Skip).then_some(hashed)))
    }

    /// The pin that a command with no place in the lock got on its first use.
    pub fn remember(&self, identity: &str, pin: impl FnOnce() -> Result<CodePin>) -> Result<CodePin> {
        let (folder, _lock) = self.claim(&identity)?;
        let file = folder.join("pin.json");
        read_json(&file).map_or_else(|| pin().and_then(|pin| write_whole(&file, &pin).map(|()| pin)), Ok)
    }

    /// Waits for whoever else is at work on this key, and marks it as used.
    fn claim(&self, key: &impl Serialize) -> Result<(PathBuf, File)> {
        let folder = self.folder.join(name_for(key));
        let claim = || {
            fs::create_dir_all(&self.folder)?;
            let lock = File::options().create(true).append(true).open(folder.with_extension("lock"))?;
            lock.lock()?;
            lock.set_modified(SystemTime::now())?;
            Ok(lock)
        };
        claim().at(&folder).map(|lock| (folder, lock))
    }

    /// The empty lock files stay: removing one would let two processes hold it.
    fn sweep(&self) {
        let is_old = |path: &Path| {
            let used = path.metadata().and_then(|file| file.modified());
            used.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_UNUSED))
        };
        for folder in entries(&self.folder).filter(|path| path.is_dir()) {
            let lock_file = folder.with_extension("lock");
            let lock = File::open(&lock_file);
            let is_unused = match &lock {
                Ok(lock) => is_old(&lock_file) && lock.try_lock().is_ok() && is_old(&lock_file),
                Err(_) => is_old(&folder),
            };
            if is_unused {
                let _ = fs::remove_file(folder.join(RECORD));
                let _ = fs::remove_dir_all(folder);
            }
        }
        entries(self.cache.folder()).filter(|file| is_old(file)).for_each(|file| drop(fs::remove_file(file)));
    }
}

fn new_folder(parent: &Path, prefix: &str) -> Result<TempDir> {
    let make = || tempfile::Builder::new().prefix(prefix).tempdir_in(parent);
    fs::create_dir_all(parent).and_then(|()| make()).at(parent)
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
