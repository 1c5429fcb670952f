//! Tells an interpreter that was updated, or is another machine's, from one that was swapped.
//!
//! Whoever can replace the system's interpreter can replace us too, so a change there is only noted.
//! Any other must be the pinned one, or the one that this machine first used with the pin.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use counterfoil_core::digest::Digest;
use counterfoil_sandbox::Launch;

use super::command::file_name;
use super::error::{At, CodeError, Result};
use super::hashing::{Cache, Hashed, Scope, name_for};
use super::pin::Interpreter;
use super::{CodePin, read_json, write_whole};

/// Where a system's own package manager puts programs.
const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/opt", "/snap", "/nix/store", "/gnu/store"];

#[derive(Clone)]
pub struct Interpreters {
    folder: PathBuf,
    cache: Cache,
}

impl Interpreters {
    pub fn new(folder: PathBuf, cache: Cache) -> Self {
        Self { folder, cache }
    }

    pub fn pin(&self, path: &Path) -> Result<Interpreter> {
        Ok(Interpreter { name: file_name(path), blake3: self.cache.hash(path, Scope::File)?.digest })
    }

    /// Returns what to watch, and a note if it is not the pinned one.
    pub fn check(&self, path: &Path, pin: &CodePin, launch: &Launch) -> Result<(Option<Hashed>, Option<String>)> {
        let (hashed, real) = (self.cache.hash(path, Scope::File)?, path.canonicalize().at(path)?);
        let record = self.folder.join(name_for(&(&pin.source, &pin.interpreter, &launch.program)));
        let first_used = match read_json::<Digest>(&record) {
            Some(digest) => digest,
            None => write_whole(&record, &hashed.digest).map(|()| hashed.digest)?,
        };
        let (is_system, shown) = (is_system(&real), real.display());
        let note = if pin.interpreter.as_ref().is_some_and(|pinned| pinned.blake3 == hashed.digest) {
            None
        } else if is_system {
            Some(format!("the system's interpreter {shown} has been updated, or is not the one that was pinned"))
        } else if hashed.digest == first_used {
            Some(format!("the interpreter {shown} is this machine's own, not the one that was pinned"))
        } else {
            return Err(CodeError::Changed(vec![format!("the interpreter {shown}")]));
        };
        // An update may land on the file itself at any moment, but a link to it could be anyone's.
        Ok(((!is_system || !is_system_link(path)).then_some(hashed), note))
    }
}

fn is_system_link(path: &Path) -> bool {
    path.parent().and_then(|folder| folder.canonicalize().ok()).is_some_and(|folder| is_system(&folder))
}

/// Ownership alone would not do: to root, the files in its own home folder look the same.
fn is_system(real: &Path) -> bool {
    const SHARED_WRITE: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    let is_roots = |path: &Path| {
        path.metadata().is_ok_and(|it| it.uid() == 0 && (it.mode() & SHARED_WRITE == 0 || it.mode() & STICKY != 0))
    };
    SYSTEM.iter().any(|folder| real.starts_with(folder)) && real.ancestors().all(is_roots)
}
