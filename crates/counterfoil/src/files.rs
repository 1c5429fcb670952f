//! The local file system, as rules and people's editors see it.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use counterfoil_core::rules::{Paths, Readings};

const MAX_PATH: usize = 4096;
const MAX_LINKS: u8 = 40;
/// These lead somewhere else for the tool than for us.
const PER_PROCESS: [&str; 4] = ["/proc/self", "/proc/thread-self", "/dev/fd", "/dev/stdin"];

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

pub struct LocalPaths<'a> {
    /// What relative paths are relative to, if we know.
    pub base: Option<&'a Path>,
}

impl Paths for LocalPaths<'_> {
    fn readings(&self, text: &str) -> Option<Readings> {
        // Some tools expand a tilde, or strip spaces and quotes, before they open a path.
        let is_plain = !text.starts_with('~') && text.trim().trim_matches(['"', '\'']) == text;
        if !is_plain || text.len() > MAX_PATH {
            return None;
        }
        let path = if text.starts_with('/') { PathBuf::from(text) } else { self.base?.join(text) };
        let written = fold_dots(&path);
        if PER_PROCESS.iter().any(|folder| written.starts_with(folder) || path.starts_with(folder)) {
            return None;
        }
        // As the kernel opens it; with `..` folded first, as Node does; and as a link is renamed or removed.
        let mut resolved = vec![resolve(&path, MAX_LINKS)?];
        if written != path {
            resolved.push(resolve(&written, MAX_LINKS)?);
        }
        if resolved != [written.as_path()] && path.is_symlink() {
            resolved.push(resolve(path.parent()?, MAX_LINKS)?.join(path.file_name()?));
        }
        Some(Readings { written, resolved })
    }
}

fn fold_dots(path: &Path) -> PathBuf {
    let mut folded = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(folded.pop()),
            other => folded.push(other),
        }
    }
    folded
}

/// Where a file would be made at this path, which need not exist yet.
fn resolve(path: &Path, links_left: u8) -> Option<PathBuf> {
    let (existing, real) = path.ancestors().find_map(|ancestor| match ancestor.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        found => Some((ancestor, found.ok())),
    })?;
    let (real, missing) = (real?, path.strip_prefix(existing).ok()?);
    let mut rest = missing.components();
    let Some(first) = rest.next() else { return Some(real) };
    match real.join(first).read_link() {
        // A write through a dangling link makes its target.
        Ok(target) => resolve(&real.join(target).join(rest), links_left.checked_sub(1)?),
        Err(_) => rest.all(|component| component != Component::ParentDir).then(|| real.join(missing)),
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
        for (link, target) in [("in/link", "../out/deep"), ("in/dangling", "../out/new"), ("in/loop", "loop")] {
            symlink(target, root.join(link)).unwrap();
        }
        let places = |path| LocalPaths { base: Some(&root) }.readings(path).map(|readings| readings.resolved);
        let at = |paths: &[&str]| Some(paths.iter().map(|path| root.join(path)).collect::<Vec<_>>());
        assert_eq!(places("in/new/file"), at(&["in/new/file"]));
        assert_eq!(places("in/link/file"), at(&["out/deep/file"]));
        assert_eq!(places("in/link/../file"), at(&["out/file", "in/file"]));
        assert_eq!(places("in/dangling"), at(&["out/new", "in/dangling"]));
        for unclear in ["in/loop", "in/nope/../../out", "~/in", "in/a\0b", "in/.. ", "/proc/self/cwd/x"] {
            assert_eq!(places(unclear), None, "{unclear}");
        }
        assert!(LocalPaths { base: None }.readings("in").is_none());
    }
}
