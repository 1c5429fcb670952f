//! Who may do what at each path. Landlock's rules and the supervisor's decisions both come from here.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::{Plan, system, while_trying};
use crate::{Network, Sandbox};

/// As many symlinks as the kernel follows in one path.
pub const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Access {
    Hidden,
    /// Its contents can be read and written, and the file itself cannot be changed.
    Device,
    Read,
    Write,
    /// The tree's own: writable, and its sockets can be connected to.
    Private,
}

/// A path free of symlinks, and everything below it that is not in a deeper zone.
pub struct Zone {
    pub path: PathBuf,
    pub access: Access,
    /// Landlock cannot take away below what it gives above, nor follow a file that is replaced.
    /// So it gets only the safe parts of such a zone, and the supervisor opens the rest.
    pub is_supervised: bool,
}

#[derive(Default)]
pub struct Zones {
    zones: Vec<Zone>,
    /// Names that must lead to the same place at the next start. They and their parents cannot be moved or replaced.
    anchors: Vec<PathBuf>,
}

impl Zones {
    /// Of two zones at one path, the first added counts.
    pub fn new(Plan { sandbox, host, .. }: &Plan, scratch: &Path) -> io::Result<Self> {
        let mut zones = Self::default();
        for path in &sandbox.hidden {
            let path = zones.anchor(path)?;
            zones.add(path, Access::Hidden, false);
        }
        let code = sandbox.code.iter().map(|path| (path.as_path(), Access::Read));
        for (path, access) in code.chain([(&*sandbox.home, Access::Private), (scratch, Access::Private)]) {
            let path = zones.anchor(path)?;
            zones.add(path, access, false);
        }
        if host.has_namespaces {
            zones.add("/proc".into(), Access::Read, false);
            zones.add(resolve("/dev/shm".as_ref(), &mut Vec::new())?, Access::Private, false);
        }
        for (paths, access) in [(&sandbox.write, Access::Write), (&sandbox.read, Access::Read)] {
            for path in paths {
                let path = zones.anchor(path)?;
                let is_file = path.is_file();
                zones.grant(path, access, is_file);
            }
        }
        if zones.zones.iter().any(|zone| zone.path == Path::new("/")) {
            system::NOT_FILES.iter().for_each(|path| zones.add(path.into(), Access::Hidden, false));
        }
        zones.add_system(sandbox.network == Network::Open);

        let holed: Vec<_> = zones.zones.iter().map(|zone| zones.has_hole(&zone.path, zone.access)).collect();
        zones.zones.iter_mut().zip(holed).for_each(|(zone, has_hole)| zone.is_supervised |= has_hole);
        Ok(zones)
    }

    fn add_system(&mut self, is_online: bool) {
        let runtimes = fs::read_dir("/etc").into_iter().flatten().flatten().filter(|entry| {
            system::RUNTIMES_IN_ETC.iter().any(|name| entry.file_name().as_bytes().starts_with(name.as_bytes()))
        });
        let readable = system::READABLE.iter().map(PathBuf::from).chain(runtimes.map(|entry| entry.path()));
        let devices = system::DEVICES.iter().map(|path| (path.into(), Access::Device));
        for (name, access) in readable.map(|path| (path, Access::Read)).chain(devices) {
            let Ok(path) = name.canonicalize() else { continue };
            // Unless it is in a folder that we grant, this is lost each time that a laptop changes networks.
            let may_be_replaced = is_online && name.ends_with("resolv.conf") && !path.starts_with("/run/systemd");
            self.grant(path, access, may_be_replaced);
        }
    }

    fn anchor(&mut self, path: &Path) -> io::Result<PathBuf> {
        let real = resolve(path, &mut self.anchors).map_err(while_trying(format_args!("follow {}", path.display())))?;
        self.anchors.push(real.clone());
        Ok(real)
    }

    fn add(&mut self, path: PathBuf, access: Access, is_supervised: bool) {
        if self.zones.iter().all(|zone| zone.path != path) {
            self.zones.push(Zone { path, access, is_supervised });
        }
    }

    /// A grant opens nothing that is hidden, and takes nothing from a wider grant.
    fn grant(&mut self, path: PathBuf, access: Access, is_supervised: bool) {
        let can_be_granted = |zone: &Zone| system::NOT_FILES.iter().any(|folder| zone.path == Path::new(folder));
        let hides = |zone: &Zone| zone.access == Access::Hidden && zone.holds(&path) && !can_be_granted(zone);
        if !self.iter().any(hides) && self.access(&path) < Access::Write {
            self.add(path, access, is_supervised);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Zone> {
        self.zones.iter()
    }

    pub fn need_supervisor(&self) -> bool {
        self.iter().any(|zone| zone.is_supervised)
    }

    pub fn of(&self, path: &Path) -> Option<&Zone> {
        self.zones.iter().rev().filter(|zone| zone.holds(path)).max_by_key(|zone| zone.path.components().count())
    }

    pub fn access(&self, path: &Path) -> Access {
        self.of(path).map_or(Access::Hidden, |zone| zone.access)
    }

    /// Whether the name `path` may be made, removed or given to another file.
    pub fn may_replace(&self, path: &Path) -> bool {
        self.access(path) >= Access::Write && !self.anchors.iter().any(|anchor| is_within(anchor, path))
    }

    /// Whether giving `access` to all that is below `folder` would give too much.
    pub fn has_hole(&self, folder: &Path, access: Access) -> bool {
        let is_below = |path: &Path| path != folder && path.starts_with(folder);
        let is_less = |zone: &Zone| zone.access == Access::Hidden && is_below(&zone.path);
        access >= Access::Read && self.iter().any(is_less)
            || access >= Access::Write && self.anchors.iter().any(|anchor| is_below(anchor))
    }
}

impl Zone {
    fn holds(&self, path: &Path) -> bool {
        match self.access {
            Access::Hidden => is_within(path, &self.path) || is_draft(path, &self.path),
            _ => path.starts_with(&self.path),
        }
    }
}

/// Whether `path` is an interface of the kernel rather than a stored file.
pub fn is_kernel(path: &Path) -> bool {
    system::NOT_FILES.iter().any(|folder| path.starts_with(folder))
}

/// Like `starts_with`, but blind to case, as some file systems are.
fn is_within(path: &Path, folder: &Path) -> bool {
    let fold = |name: &OsStr| name.to_string_lossy().to_uppercase().to_lowercase();
    let is_same = |a: &OsStr, b: &OsStr| {
        if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { fold(a) == fold(b) }
    };
    let mut names = path.iter();
    folder.iter().all(|expected| names.next().is_some_and(|name| is_same(name, expected)))
}

/// Whether `path` is where an editor, or an atomic write, keeps the next or last contents of `file`.
fn is_draft(path: &Path, file: &Path) -> bool {
    let (Some(name), Some(original)) = (path.file_name(), file.file_name()) else { return false };
    let (name, original) = (name.as_bytes(), original.as_bytes());
    let suffix = name.strip_prefix(b".").and_then(|name| name.strip_prefix(original));
    (suffix.is_some_and(|suffix| suffix.starts_with(b".")) || name.strip_suffix(b"~") == Some(original))
        && path.parent() == file.parent()
}

/// Like `canonicalize`, but the path need not exist, and the symlinks on the way are added to `links`.
fn resolve(path: &Path, links: &mut Vec<PathBuf>) -> io::Result<PathBuf> {
    let (mut real, mut rest, most) = (PathBuf::new(), path.to_owned(), links.len() + MOST_LINKS);
    while links.len() <= most {
        let mut components = rest.components();
        match components.next() {
            None => return Ok(real),
            Some(Component::CurDir) => {}
            Some(Component::ParentDir) => _ = real.pop(),
            Some(name) => real.push(name),
        }
        rest = components.as_path().to_owned();
        if let Ok(target) = real.read_link() {
            links.push(real.clone());
            real.pop();
            rest = target.join(rest);
        }
    }
    Err(rustix::io::Errno::LOOP.into())
}

/// The grants that give nothing, each with the reason.
pub fn void_grants(sandbox: &Sandbox) -> impl Iterator<Item = (&PathBuf, &'static str)> {
    let real = |path: &PathBuf| resolve(path, &mut Vec::new()).ok();
    let [hidden, code] =
        [&sandbox.hidden, &sandbox.code].map(|paths| paths.iter().filter_map(real).collect::<Vec<_>>());
    sandbox.read.iter().chain(&sandbox.write).filter_map(move |grant| match real(grant)? {
        path if hidden.iter().any(|hidden| is_within(&path, hidden)) => Some((grant, "it is hidden from every server")),
        path if sandbox.write.contains(grant) && code.contains(&path) => Some((grant, "a server's code is read-only")),
        _ => None,
    })
}
