//! A plugin's code is its signed manifest, which names its executable, and the interpreter of one that is a script.

use std::path::Path;

use counterfoil_core::digest::Digest;
use counterfoil_core::keys::PublicKey;
use counterfoil_sandbox::Launch;
use serde::{Deserialize, Serialize};

use super::command::portable;
use super::error::{CodeError, Result};
use super::local::Local;
use super::{CodePin, Depot, Runnable};
use crate::plugin::{Executable, Package, PackageError};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PluginPin {
    id: String,
    publisher: String,
    executable: Digest,
    /// The signing digest, which covers the capabilities and the contract too.
    manifest: Digest,
}

impl PluginPin {
    fn of(Package { executable, manifest, publisher }: &Package) -> Result<Self> {
        Ok(Self {
            id: manifest.id.clone(),
            publisher: publisher.to_string(),
            executable: Digest(executable.digest),
            manifest: Digest(manifest.signing_digest().map_err(PackageError::from)?),
        })
    }

    pub fn lines(&self) -> [String; 3] {
        let [executable, manifest] = [self.executable, self.manifest].map(|digest| digest.to_string());
        [
            format!("plugin {}, signed by {}", self.id, self.publisher),
            format!("executable {executable:.16}"),
            format!("manifest {manifest:.16}"),
        ]
    }
}

pub fn identity(launch: &Launch) -> String {
    format!("plugin {}", portable(&launch.program.to_string_lossy(), launch))
}

impl Runnable {
    /// For an executable that is being signed or checked, and so is not verified.
    pub fn of_unverified(executable: &Executable, launch: &Launch) -> Result<Self> {
        Ok(Local::in_memory(&executable.path(), launch)?.runnable)
    }
}

impl Depot {
    pub(super) fn pin_plugin(&self, launch: &Launch, publishers: &[PublicKey]) -> Result<CodePin> {
        let (package, local) = find(launch, publishers)?;
        let interpreter = local.interpreter.map(|path| self.interpreters.pin(&path)).transpose()?;
        Ok(CodePin { plugin: Some(PluginPin::of(&package)?), interpreter, ..CodePin::new(identity(launch)) })
    }

    /// Its signature is checked whether or not it has a pin.
    pub(super) fn plugin(&self, launch: &Launch, publishers: &[PublicKey], pin: Option<&CodePin>) -> Result<Runnable> {
        let (package, Local { mut runnable, interpreter, .. }) = find(launch, publishers)?;
        if let Some(pin) = pin {
            if pin.plugin != Some(PluginPin::of(&package)?) {
                return Err(CodeError::Changed(vec![launch.program.to_string_lossy().into()]));
            }
            self.add_interpreter(&mut runnable, interpreter, pin, launch)?;
        }
        Ok(Runnable { plugin: Some(package), ..runnable })
    }
}

fn find(launch: &Launch, publishers: &[PublicKey]) -> Result<(Package, Local)> {
    let package = Package::verify(Path::new(&launch.program), publishers)?;
    Local::in_memory(&package.executable.path(), launch).map(|local| (package, local))
}
