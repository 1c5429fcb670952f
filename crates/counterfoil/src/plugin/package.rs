//! A plugin on disk: an executable, and beside it the manifest that its publisher signed.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use counterfoil_core::keys::{PublicKey, SigningKey};
use counterfoil_core::text::clip;
use counterfoil_plugin::{Contract, Hash, MAX_FRAME, Manifest, WireError, executable_digest, sealed};

/// The most that an Invoke takes besides its capability.
const INVOKE_FIELDS: usize = 99;
const MAX_EXECUTABLE: ByteSize = ByteSize::gib(1);

/// A sealed copy, so that the bytes that were hashed are the ones that run.
#[derive(Clone, Debug)]
pub struct Executable {
    pub file: Arc<File>,
    pub digest: Hash,
}

#[derive(Clone, Debug)]
pub struct Package {
    pub executable: Executable,
    pub manifest: Manifest,
    pub publisher: PublicKey,
}

#[derive(Debug, thiserror::Error)]
pub enum PackageError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("unsigned: there is no {}; its publisher makes that with `counterfoil plugin sign`", .0.display())]
    Unsigned(PathBuf),
    #[error(transparent)]
    Malformed(#[from] WireError),
    #[error("unknown_key: it names the key {0}, which is not trusted; if you trust that, add it to `publishers`")]
    UnknownKey(String),
    #[error("wrong_signature: its manifest is not as {0} signed it")]
    WrongSignature(PublicKey),
    #[error("changed_executable: {} is not the file that its manifest was signed for", .0.display())]
    ChangedExecutable(PathBuf),
}

pub fn manifest_path(executable: &Path) -> PathBuf {
    executable.with_added_extension("manifest")
}

impl Executable {
    pub fn load(path: &Path) -> Result<Self, PackageError> {
        let bytes = read(path, MAX_EXECUTABLE)?;
        let file =
            sealed::new("plugin", &bytes).map_err(|cause| PackageError::Unreadable { path: path.into(), cause })?;
        Ok(Self { file: file.into(), digest: executable_digest(&bytes) })
    }

    /// It leads to the sealed copy both here and in the plugin's process.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    pub fn signed(
        self,
        id: String,
        capabilities: Vec<String>,
        contract: Contract,
        key: &SigningKey,
    ) -> Result<Package, PackageError> {
        let (publisher, sign) = (key.public().key(), |digest: &Hash| key.sign(digest).as_ref().to_vec());
        let manifest = Manifest::signed(id, self.digest, capabilities, contract, publisher.to_string(), sign)?;
        if manifest.capabilities.iter().any(|name| name.len() + INVOKE_FIELDS > contract.max_frame) {
            return Err(
                WireError::Manifest("its largest frame is too small for a call; allow at least 256 bytes").into()
            );
        }
        Ok(Package { manifest: within_limits(manifest)?, executable: self, publisher })
    }
}

impl Package {
    pub fn verify(path: &Path, trusted: &[PublicKey]) -> Result<Self, PackageError> {
        let (executable, manifest) = Self::unverified(path)?;
        let digest = manifest.signing_digest()?;
        // The key's id is only a hint, as other tools choose theirs freely.
        let named = manifest.key_id.parse().ok().filter(|key| trusted.contains(key));
        match (trusted.iter().find(|key| key.signed(&digest, &manifest.signature)), named) {
            (Some(publisher), _) => Ok(Self { publisher: *publisher, executable, manifest }),
            (None, Some(named)) => Err(PackageError::WrongSignature(named)),
            (None, None) => Err(PackageError::UnknownKey(clip(&manifest.key_id, 64).into())),
        }
    }

    /// An executable and a manifest that is for it, whoever signed that.
    pub fn unverified(path: &Path) -> Result<(Executable, Manifest), PackageError> {
        let (executable, beside) = (Executable::load(path)?, manifest_path(path));
        if !beside.exists() {
            return Err(PackageError::Unsigned(beside));
        }
        let manifest = within_limits(Manifest::decode(&read(&beside, ByteSize::b(MAX_FRAME as u64 / 2))?)?)?;
        match manifest.executable == executable.digest {
            true => Ok((executable, manifest)),
            false => Err(PackageError::ChangedExecutable(path.into())),
        }
    }
}

fn within_limits(manifest: Manifest) -> Result<Manifest, WireError> {
    let excess = WireError::Manifest("its largest frame is more than 1 MiB");
    Some(manifest).filter(|manifest| manifest.contract.max_frame <= MAX_FRAME).ok_or(excess)
}

fn read(path: &Path, limit: ByteSize) -> Result<Vec<u8>, PackageError> {
    let read = || {
        let mut bytes = match path.metadata()? {
            file if file.is_file() && file.len() <= limit.as_u64() => Vec::with_capacity(file.len() as usize),
            _ => return Err(io::Error::other(format!("it is not a file of at most {limit}"))),
        };
        File::open(path)?.take(limit.as_u64()).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(|cause| PackageError::Unreadable { path: path.into(), cause })
}
