//! Pins the code of local servers, and makes sure that what was pinned is what runs.
//!
//! A package's pin names its archives by their hashes, which hold on every platform. Each machine
//! installs those archives once, hashes the tree that results, and checks that tree at every start.
//! Any other program is pinned by the digests of its own files.

mod command;
mod error;
mod hashing;
mod installs;
mod interpreter;
mod local;
mod npm;
mod pin;
mod plugin;
mod program;
mod python;
mod script;
#[cfg(test)]
mod tests;
mod tool;
mod uv;

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use counterfoil_core::keys::PublicKey;
use counterfoil_sandbox::Launch;

use self::command::{Command, is_same};
pub use self::error::CodeError;
use self::error::{At, Result};
use self::hashing::{Cache, Hashed, Scope};
use self::installs::{Check, Installs};
use self::interpreter::Interpreters;
use self::local::Local;
pub use self::pin::CodePin;
use crate::plugin::Package;

#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// As configured.
    pub launch: &'a Launch,
    /// Whether installing a package may run code of the package's own.
    pub install_scripts: bool,
    /// For a plugin, the keys that may have signed it.
    pub publishers: Option<&'a [PublicKey]>,
}

/// How to start a server's code directly.
#[derive(Debug, Default)]
pub struct Runnable {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// To be set on top of the server's own.
    pub env: Vec<(OsString, OsString)>,
    /// What it must be able to read in order to run.
    pub code: Vec<PathBuf>,
    pub notes: Vec<String>,
    pub plugin: Option<Package>,
    verified: Vec<Hashed>,
}

impl Runnable {
    /// Fails if the code has been touched since it was verified, even if it was then put back.
    pub fn check_unchanged(&self) -> Result<()> {
        self.verified.iter().try_for_each(Hashed::check_untouched)
    }

    /// Makes a launch start this code, and lets its sandbox read that.
    pub fn apply_to(&self, launch: &mut Launch) {
        (launch.program, launch.args) = (self.program.clone().into(), self.args.clone());
        launch.env.retain(|(name, _)| self.env.iter().all(|(own, _)| own != name));
        launch.env.extend(self.env.iter().cloned());
        launch.sandbox.iter_mut().for_each(|sandbox| sandbox.code.extend(self.code.iter().cloned()));
    }

    fn tidy(&mut self) {
        self.code.sort();
        self.code.dedup();
    }
}

/// The installed packages and known digests in a state folder, which many processes may share.
///
/// Every method blocks. Installers run under a keeper, so `main` must call [`crate::run_if_keeper`].
#[derive(Clone)]
pub struct Depot {
    cache: Cache,
    installs: Installs,
    interpreters: Interpreters,
}

impl Depot {
    pub fn new(state_folder: &Path) -> Self {
        let folder = std::path::absolute(state_folder).unwrap_or_else(|_| state_folder.into()).join("code");
        let cache = Cache::new(folder.join("digests"));
        Self {
            installs: Installs::new(folder.join("installs"), cache.clone()),
            interpreters: Interpreters::new(folder.join("interpreters"), cache.clone()),
            cache,
        }
    }

    /// Pins what the command means now. A package is resolved afresh and installed, and an installed
    /// copy that was changed is replaced.
    pub fn pin(&self, source: &Source) -> Result<CodePin> {
        if let Some(publishers) = source.publishers {
            return self.pin_plugin(source.launch, publishers);
        }
        let command = Command::parse(source.launch)?;
        let mut pin = CodePin::new(command.identity(source.launch));
        match &command {
            Command::Npx(npx) => pin.npm = Some(npx.resolve(source, self.installs.scratch()?.path())?),
            Command::Uvx(uvx) => pin.pypi = Some(uvx.resolve(source, self.installs.scratch()?.path())?),
            Command::Other => {}
        }
        let interpreter = if let Command::Other = command {
            let local = Local::find(source.launch)?;
            for part in local.parts {
                pin.files.insert(part.name, self.cache.hash(&part.path, part.scope)?.digest);
            }
            local.interpreter
        } else {
            Some(self.package(source, &command, &pin, Check::Repair)?.1)
        };
        pin.interpreter = interpreter.as_deref().map(|path| self.interpreters.pin(path)).transpose()?;
        if let Some(path) = interpreter {
            self.interpreters.check(&path, &pin, source.launch)?;
        }
        Ok(pin)
    }

    /// Refuses changed code. A package that is absent is installed, exactly as pinned.
    pub fn verify(&self, source: &Source, pin: &CodePin) -> Result<Runnable> {
        if let Some(publishers) = source.publishers {
            return self.plugin(source.launch, publishers, Some(pin));
        }
        let (mut runnable, interpreter) = match Command::parse(source.launch)? {
            Command::Other => self.local(source.launch, pin)?,
            command => {
                let (runnable, interpreter) = self.package(source, &command, pin, Check::Refuse)?;
                (runnable, Some(interpreter))
            }
        };
        self.add_interpreter(&mut runnable, interpreter, pin, source.launch).map(|()| runnable)
    }

    fn add_interpreter(
        &self,
        runnable: &mut Runnable,
        path: Option<PathBuf>,
        pin: &CodePin,
        launch: &Launch,
    ) -> Result<()> {
        if let Some(path) = path {
            let (hashed, note) = self.interpreters.check(&path, pin, launch)?;
            runnable.verified.extend(hashed);
            runnable.notes.extend(note);
        }
        Ok(())
    }

    /// Checks nothing. A package is still installed once, so that it starts without a network.
    pub fn unpinned(&self, source: &Source) -> Result<Runnable> {
        if let Some(publishers) = source.publishers {
            return self.plugin(source.launch, publishers, None);
        }
        let command = Command::parse(source.launch)?;
        if let Command::Other = command {
            return Local::unpinned(source.launch);
        }
        let pin = self.installs.remember(&command.identity(source.launch), || self.pin(source))?;
        Ok(self.package(source, &command, &pin, Check::Skip)?.0)
    }

    fn local(&self, launch: &Launch, pin: &CodePin) -> Result<(Runnable, Option<PathBuf>)> {
        let Local { mut runnable, interpreter, parts } = Local::find(launch)?;
        let gone = pin.files.keys().filter(|name| parts.iter().all(|part| !is_same(&part.name, name)));
        let mut changed: Vec<_> = gone.map(|name| format!("{name} (no longer used)")).collect();
        for part in parts {
            let hashed = self.cache.hash(&part.path, part.scope)?;
            let pinned = pin.files.iter().find(|(name, _)| is_same(&part.name, name)).map(|(_, digest)| digest);
            changed.extend(self.cache.differences(pinned, &hashed));
            runnable.verified.push(hashed);
        }
        if changed.is_empty() { Ok((runnable, interpreter)) } else { Err(CodeError::Changed(changed)) }
    }

    /// How to start an installed package, and its interpreter.
    fn package(&self, source: &Source, command: &Command, pin: &CodePin, check: Check) -> Result<(Runnable, PathBuf)> {
        let key = (&pin.npm, &pin.pypi, source.install_scripts);
        let (mut runnable, interpreter, hashed) = match (command, &pin.npm, &pin.pypi) {
            (Command::Npx(npx), Some(locked), _) => {
                let node = npm::node(source.launch)?;
                // What a script builds may fit only the Node that built it.
                let builder = source.install_scripts.then(|| self.cache.hash(&node, Scope::File)).transpose()?;
                let install = |folder: &Path| {
                    if check == Check::Refuse {
                        // npm would run it.
                        self.interpreters.check(&node, pin, source.launch)?;
                    }
                    npx.install(source, locked, folder).map(|()| None)
                };
                let (folder, hashed) = self.installs.tree(&(key, builder.map(|node| node.digest)), check, install)?;
                (npx.runnable(source, locked, &folder, &node)?, node, hashed)
            }
            (Command::Uvx(uvx), _, Some(locked)) => {
                let install = |folder: &Path| uvx.install(source, locked, folder).map(|()| Some(uv::python(folder)));
                let (folder, hashed) = self.installs.tree(&(key, &pin.source), check, install)?;
                (uvx.runnable(source, &folder)?, uv::python(&folder), hashed)
            }
            _ => return Err(CodeError::Changed(vec![format!("the pin of `{}`, which lists no packages", pin.source)])),
        };
        runnable.verified.extend(hashed);
        runnable.tidy();
        Ok((runnable, interpreter))
    }
}

/// Readers see all of the file or none of it.
fn write_whole(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let write = || {
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(value)?)?;
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().at(path)
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
