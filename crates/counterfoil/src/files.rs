//! The local file system, as rules and people's editors see it.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use counterfoil_core::rules::{Paths, Readings};
use icu_normalizer::ComposingNormalizerBorrowed;

const MAX_PATH: usize = 4096;
const MAX_LINKS: u8 = 40;
/// Bounds how long one call can hold up the others. Paths past it cannot be judged.
const MAX_LOOKUPS: u32 = 100_000;
/// These lead somewhere else for the tool than for us.
const PER_PROCESS: [&str; 2] = ["/proc/self", "/proc/thread-self"];

/// Text in UTF-8, or in whatever its byte order mark says.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into()),
        _ => Err(io::Error::new(ErrorKind::InvalidData, "it is not UTF-8 text")),
    }
}

pub fn read_text(path: &Path) -> io::Result<String> {
    decode(&std::fs::read(path)?)
}

/// The file system for one decision.
pub struct LocalPaths<'a> {
    /// What relative paths are relative to, if we know.
    base: Option<&'a Path>,
    lookups_left: Cell<u32>,
}

impl Paths for LocalPaths<'_> {
    fn readings(&self, text: &str) -> Option<Readings> {
        // Some tools expand a tilde, or strip spaces and quotes, before they open a path.
        if text.len() > MAX_PATH
            || text.contains('\0')
            || text.starts_with('~')
            || text.trim().trim_matches(['"', '\'']) != text
        {
            return None;
        }
        let path = if text.starts_with('/') { PathBuf::from(text) } else { self.base?.join(text) };
        let written = fold_dots(&path);
        // As the kernel opens it; with `..` folded first, as Node does; and as a link is renamed or removed.
        let mut resolved = vec![self.resolve(&path)?];
        if written != path {
            resolved.push(self.resolve(&written)?);
        }
        if resolved != [written.as_path()] && path.is_symlink() {
            resolved.push(self.resolve(path.parent()?)?.join(path.file_name()?));
        }
        Some(Readings { written, resolved })
    }
}

impl<'a> LocalPaths<'a> {
    pub fn new(base: Option<&'a Path>) -> Self {
        Self { base, lookups_left: MAX_LOOKUPS.into() }
    }

    /// Where a file would be made at this path, which need not exist yet.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let (mut real, mut rest, mut links_left) = (PathBuf::new(), path.to_owned(), MAX_LINKS);
        'restart: loop {
            let mut components = rest.components();
            while let Some(component) = components.next() {
                let Component::Normal(name) = component else {
                    step(&mut real, component);
                    continue;
                };
                self.lookups_left.set(self.lookups_left.get().checked_sub(1)?);
                let next = real.join(name);
                match next.read_link().map_err(|error| error.kind()) {
                    _ if PER_PROCESS.iter().any(|special| next == Path::new(special)) => return None,
                    Ok(target) => {
                        (rest, links_left) = (target.join(components), links_left.checked_sub(1)?);
                        continue 'restart;
                    }
                    Err(ErrorKind::InvalidInput) => real = next,
                    Err(ErrorKind::NotFound) => {
                        let missing = Path::new(name).join(components);
                        return self
                            .is_taken_literally(&real, &missing)
                            .then(|| real.join(missing).components().collect());
                    }
                    Err(_) => return None,
                }
            }
            return Some(real);
        }
    }

    /// Some tools find a file all the same: by expanding a variable, or by another Unicode spelling of its name.
    fn is_taken_literally(&self, folder: &Path, missing: &Path) -> bool {
        let is_variable = |after: &str| after.starts_with(|first: char| first == '{' || first.is_ascii_uppercase());
        let name = missing.iter().next().unwrap_or_default().to_string_lossy();
        let has_twin = || {
            let nfc = ComposingNormalizerBorrowed::new_nfc();
            let wanted = nfc.normalize(&name);
            folder.read_dir().into_iter().flatten().flatten().any(|entry| {
                let left = self.lookups_left.replace(self.lookups_left.get().saturating_sub(1));
                left == 0 || nfc.normalize(&entry.file_name().to_string_lossy()) == wanted
            })
        };
        !missing.to_string_lossy().split('$').skip(1).any(is_variable)
            && missing.components().all(|component| component != Component::ParentDir)
            && (name.is_ascii() || !has_twin())
    }
}

fn fold_dots(path: &Path) -> PathBuf {
    let mut folded = PathBuf::new();
    path.components().for_each(|component| step(&mut folded, component));
    folded
}

fn step(path: &mut PathBuf, component: Component) {
    match component {
        Component::ParentDir => drop(path.pop()),
        Component::CurDir => {}
        other => path.push(other),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_place_that_a_path_may_lead_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("in")).and(fs::create_dir_all(root.join("out/deep"))).unwrap();
        for (link, target) in
            [("in/link", "../out/deep"), ("in/dangling", "../out/new"), ("in/loop", "loop"), ("in/é", "../out")]
        {
            symlink(target, root.join(link)).unwrap();
        }
        let places = |path| LocalPaths::new(Some(&root)).readings(path).map(|readings| readings.resolved);
        let at = |paths: &[&str]| Some(paths.iter().map(|path| root.join(path)).collect::<Vec<_>>());
        assert_eq!(places("in/new/file"), at(&["in/new/file"]));
        assert_eq!(places("in/$id.è"), at(&["in/$id.è"]));
        assert_eq!(places("in/link/file"), at(&["out/deep/file"]));
        assert_eq!(places("in/link/../file"), at(&["out/file", "in/file"]));
        assert_eq!(places("in/dangling"), at(&["out/new", "in/dangling"]));
        for unclear in
            ["in/loop", "in/nope/../../out", "~/in", "in/a\0b", "in/.. ", "/dev/fd/0", "$HOME/x", "in/e\u{301}/x"]
        {
            assert_eq!(places(unclear), None, "{unclear}");
        }
        assert!(LocalPaths::new(None).readings("in").is_none());
    }
}
