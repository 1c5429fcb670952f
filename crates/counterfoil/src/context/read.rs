//! `context__read`: reads a text file beneath the configured roots.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use counterfoil_core::content::{self, Blob, ContentId};
use counterfoil_core::digest::Digest;
use counterfoil_core::json::Json;
use counterfoil_core::max_tokens::MaxTokens;
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;

use super::passage::{Passage, Selection, Span};
use super::{Output, outline};
use crate::target::Host;
use crate::{files, mcp};

/// Opening a pipe or a terminal must not block.
const FLAGS: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// A read whose root has been chosen, so that the rules judge the very file that it will open.
#[derive(Clone)]
pub struct Reading {
    roots: Vec<PathBuf>,
    base: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    path: String,
    mode: Option<View>,
    lines: Option<Span>,
    /// The plan has taken it into account.
    #[serde(rename = "max_tokens")]
    _budget: Option<MaxTokens>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum View {
    Full,
    Lines,
    Outline,
}

impl Reading {
    /// A relative path belongs to the first root that has it.
    pub fn new(roots: &[PathBuf], arguments: &Json) -> Self {
        let path = arguments.get("path").and_then(|path| path.decode::<String>());
        let base = roots.iter().find(|root| path.as_ref().is_some_and(|path| root.join(path).exists()));
        Self { roots: roots.into(), base: base.or(roots.first()).cloned().unwrap_or_default() }
    }

    pub fn base(&self) -> &Path {
        &self.base
    }

    /// Also returns the digest of the file's bytes.
    pub fn run(&self, arguments: &Json, budget: Option<MaxTokens>, host: &Host) -> Result<(Output, ContentId), String> {
        let Arguments { path, mode, lines, .. } = content::decode(arguments.text().as_bytes())?;
        match (mode, lines) {
            (Some(View::Lines), None) => return Err(r#"that mode needs `lines`, such as "10-20""#.into()),
            (Some(View::Outline), Some(_)) => return Err("an outline is of a whole file, so leave out `lines`".into()),
            _ => {}
        }
        let unreadable = |error: io::Error| format!("{path}: {error}");
        let bytes = self.read(&path, host.state.folder(), host.limits().message_bytes).map_err(unreadable)?;
        let text = files::decode(&bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
            let sound =
                bytes.utf8_chunks().next().and_then(|chunk| chunk.valid().split('\0').next()).unwrap_or_default();
            format!("{path}: it is not UTF-8 text, from byte {} of {}", sound.len(), bytes.len())
        })?;
        // Before any cut, so that no part of a secret is left.
        let mut text = host.masks.text(&text);
        if mode == Some(View::Outline) {
            text = outline(Path::new(&path), &text).map_err(|cause| format!("{path}: {cause}"))?.into();
        }
        let (selection, mut original) = (Selection { lines, ..Selection::default() }, None);
        let passage = Passage::new(&text, &selection).map_err(|cause| format!("{path}: {cause}"))?;
        let output = passage
            .show(budget, || original.insert(Blob::new(mcp::text_result(&text).to_json().into_bytes())).id.into());
        Ok((Output { original: original.zip(budget), ..output }, ContentId(Digest::of(&[&bytes]))))
    }

    /// Nothing in the `private` folder is read, wherever the roots are.
    fn read(&self, path: &str, private: &Path, limit: usize) -> io::Result<Vec<u8>> {
        // One message for both, so that nothing is learnt of what lies outside.
        let outside = || io::Error::other("there is no such file beneath the context roots");
        let real = self.base.join(path).canonicalize().ok().filter(|real| !real.starts_with(private));
        let real = real.ok_or_else(outside)?;
        let mut within = self.roots.iter().filter_map(|root| Some((root, real.strip_prefix(root).ok()?)));
        let (root, relative) = within.next().ok_or_else(outside)?;
        let file = open_beneath(root, relative)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.len() > limit as u64 {
            return Err(io::Error::other(format!("it is longer than {limit} bytes (limits.message_bytes)")));
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        file.take(limit as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Follows no link that has appeared since the path was resolved.
#[cfg(target_os = "linux")]
fn open_beneath(root: &Path, relative: &Path) -> io::Result<File> {
    use rustix::fs::{ResolveFlags, openat2};
    let beneath = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(openat2(File::open(root)?, Path::new(".").join(relative), FLAGS, Mode::empty(), beneath)?.into())
}

#[cfg(not(target_os = "linux"))]
fn open_beneath(root: &Path, relative: &Path) -> io::Result<File> {
    let step =
        |folder: File, name| Ok(rustix::fs::openat(folder, name, FLAGS | OFlags::NOFOLLOW, Mode::empty())?.into());
    relative.iter().try_fold(File::open(root)?, step)
}
