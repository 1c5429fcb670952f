//! BLAKE3 digests of files and folders, which are read again only when the file system says they were touched.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use counterfoil_core::digest::Digest;
use serde::Serialize;

use super::error::{At, CodeError, Result};
use super::{read_json, write_whole};

/// Two writes in one tick of the file system's clock leave the same times, and the coarsest tick is this long.
const TICK_SECONDS: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// One file, wherever its links lead.
    File,
    /// A package in the user's hands, without its dependencies or what running it leaves behind.
    Package,
    /// Everything that we installed. A link counts as the path that it holds.
    Tree,
}

/// Nobody can set `ctime`, so no write leaves all of these as they were.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    mtime: (i64, i64),
    ctime: (i64, i64),
    kind: fs::FileType,
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        let (mtime, ctime) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        Self { inode: file.ino(), size: file.size(), mtime, ctime, kind: file.file_type() }
    }
}

/// The digest of each file, by its path within the root.
type Listing = BTreeMap<String, Digest>;

#[derive(Debug)]
pub struct Hashed {
    pub digest: Digest,
    root: PathBuf,
    scope: Scope,
    stamps: Vec<(PathBuf, Stamp)>,
    /// Whether a file was so fresh that another write might not have changed its stamp.
    is_racy: bool,
}

#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn hash(&self, root: &Path, scope: Scope) -> Result<Hashed> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let stamps = stamps(root, scope)?;
        let is_racy = stamps.iter().any(|(_, stamp)| stamp.ctime.0.unsigned_abs() + TICK_SECONDS >= now);
        let (entry, fingerprint) = (self.folder.join(name_for(&root.as_os_str())), fingerprint(&stamps));
        let digest = match read_json::<(Digest, Digest)>(&entry) {
            Some((known, digest)) if known == fingerprint => digest,
            _ => {
                let (digest, listing) = read_contents(root, scope, &stamps)?;
                // A cache that cannot be written costs only time.
                if scope != Scope::File && !self.listing_file(&digest).exists() {
                    let _ = write_whole(&self.listing_file(&digest), &listing);
                }
                if !is_racy {
                    let _ = write_whole(&entry, &(fingerprint, digest));
                }
                digest
            }
        };
        Ok(Hashed { digest, root: root.into(), scope, stamps, is_racy })
    }

    /// The files that differ from what was expected; or the root, if this machine never saw what was expected.
    pub fn differences(&self, expected: Option<&Digest>, found: &Hashed) -> Vec<String> {
        if expected == Some(&found.digest) {
            return Vec::new();
        }
        let listing = |digest| read_json::<Listing>(&self.listing_file(digest));
        let mut names = Vec::new();
        if let Some((old, new)) = expected.and_then(listing).zip(listing(&found.digest)) {
            let all: BTreeSet<_> = old.keys().chain(new.keys()).collect();
            names.extend(all.into_iter().filter(|name| old.get(*name) != new.get(*name)).map(PathBuf::from));
        }
        found.name_all(names)
    }

    fn listing_file(&self, digest: &Digest) -> PathBuf {
        self.folder.join(format!("{digest}.files"))
    }
}

impl Hashed {
    pub fn check_untouched(&self) -> Result<()> {
        let now = match stamps(&self.root, self.scope) {
            Err(CodeError::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            now => now?,
        };
        if now == self.stamps && (!self.is_racy || read_contents(&self.root, self.scope, &now)?.0 == self.digest) {
            return Ok(());
        }
        let (old, new): (BTreeMap<_, _>, BTreeMap<_, _>) =
            (self.stamps.iter().cloned().collect(), now.into_iter().collect());
        let files =
            old.iter().chain(&new).filter(|(name, stamp)| !stamp.kind.is_dir() && old.get(*name) != new.get(*name));
        Err(CodeError::Changed(self.name_all(files.map(|(name, _)| name.clone()).collect::<BTreeSet<_>>())))
    }

    fn name_all(&self, names: impl IntoIterator<Item = PathBuf>) -> Vec<String> {
        let paths: Vec<_> = names.into_iter().map(|name| within(&self.root, &name).display().to_string()).collect();
        if paths.is_empty() { vec![self.root.display().to_string()] } else { paths }
    }
}

/// A file name that stands for this value.
pub fn name_for(value: &impl Serialize) -> String {
    let hash = blake3::hash(&serde_json::to_vec(value).unwrap_or_default());
    hash.to_hex().chars().take(32).collect()
}

fn within(root: &Path, name: &Path) -> PathBuf {
    if name.as_os_str().is_empty() { root.into() } else { root.join(name) }
}

/// In an order that is the same on every file system.
fn stamps(root: &Path, scope: Scope) -> Result<Vec<(PathBuf, Stamp)>> {
    let (mut stamps, mut pending) = (Vec::new(), vec![(PathBuf::new(), Stamp::from(fs::metadata(root).at(root)?))]);
    while let Some((name, stamp)) = pending.pop() {
        if stamp.kind.is_dir() && scope != Scope::File {
            let folder = root.join(&name);
            pending.extend(children(&folder, scope).at(&folder)?.into_iter().map(|(it, stamp)| (name.join(it), stamp)));
        }
        // A folder's stamp shows a file that came and went, as bytecode may in a package.
        if !stamp.kind.is_dir() || scope != Scope::Package {
            stamps.push((name, stamp));
        }
    }
    Ok(stamps)
}

fn children(folder: &Path, scope: Scope) -> io::Result<Vec<(std::ffi::OsString, Stamp)>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if scope == Scope::Package && (name == "node_modules" || name == "__pycache__" || name == ".git") {
            continue;
        }
        let mut file = entry.metadata()?;
        if scope == Scope::Package && file.is_symlink() {
            file = fs::metadata(entry.path()).ok().filter(Metadata::is_file).unwrap_or(file);
        }
        children.push((name, file.into()));
    }
    children.sort_unstable_by(|(one, _), (other, _)| other.cmp(one));
    Ok(children)
}

fn fingerprint(stamps: &[(PathBuf, Stamp)]) -> Digest {
    let mut bytes = Vec::new();
    for (name, Stamp { inode, size, mtime, ctime, .. }) in stamps {
        let numbers = [inode.cast_signed(), size.cast_signed(), mtime.0, mtime.1, ctime.0, ctime.1];
        bytes.extend_from_slice(name.as_os_str().as_bytes());
        bytes.push(0);
        bytes.extend_from_slice(numbers.map(i64::to_le_bytes).as_flattened());
    }
    Digest(blake3::hash(&bytes).into())
}

/// One file's digest is what `b3sum` prints. A folder's covers the path, kind and contents of each file.
fn read_contents(root: &Path, scope: Scope, stamps: &[(PathBuf, Stamp)]) -> Result<(Digest, Listing)> {
    let (mut whole, mut listing) = (blake3::Hasher::new_derive_key("counterfoil folder"), Listing::new());
    for (name, Stamp { kind, .. }) in stamps {
        let (path, mut hasher) = (within(root, name), blake3::Hasher::new());
        if kind.is_file() {
            hasher.update_reader(File::open(&path).at(&path)?).at(&path)?;
        } else if kind.is_symlink() {
            hasher.update(path.read_link().at(&path)?.as_os_str().as_bytes());
        }
        let digest = Digest(hasher.finalize().into());
        if scope == Scope::File {
            return Ok((digest, listing));
        }
        let kind = [kind.is_file(), kind.is_symlink(), kind.is_dir()].map(u8::from);
        whole.update(name.as_os_str().as_bytes()).update(&[0]).update(&kind).update(&digest.0);
        listing.insert(name.to_string_lossy().into(), digest);
    }
    Ok((Digest(whole.finalize().into()), listing))
}
