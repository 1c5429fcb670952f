//! `context__read`: reads a text file beneath the configured roots.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use counterfoil_core::json::{Json, Object};
use rustix::fs::{Mode, OFlags};
use serde_json::json;

use super::Item;
use crate::{files, mcp};

pub const PREFIX: &str = "context";
/// Opening a pipe or a terminal must not block.
const FLAGS: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// A read whose root has been chosen, so that the rules judge the very file that it will open.
#[derive(Clone)]
pub struct Reading {
    roots: Vec<PathBuf>,
    base: PathBuf,
    path: Option<String>,
}

pub fn tool(roots: &[PathBuf]) -> Arc<Item> {
    let roots = roots.iter().map(|root| root.to_string_lossy()).collect::<Vec<_>>().join(", ");
    let path = json!({"type": "string", "description": "An absolute path, or one relative to such a folder."});
    let definition = Object::default()
        .with("name", "read")
        .with("description", format!("Reads a text file beneath these folders: {roots}").as_str())
        .with("inputSchema", json!({"type": "object", "properties": {"path": path}, "required": ["path"]}))
        .with("annotations", json!({"readOnlyHint": true, "openWorldHint": false}));
    Arc::new(Item { name: "read".into(), definition, mirrors: Vec::new() })
}

impl Reading {
    /// A relative path belongs to the first root that has it.
    pub fn new(roots: &[PathBuf], arguments: &Json) -> Self {
        let path = arguments.get("path").and_then(|path| path.decode::<String>());
        let base = roots.iter().find(|root| path.as_ref().is_some_and(|path| root.join(path).exists()));
        Self { roots: roots.into(), base: base.or(roots.first()).cloned().unwrap_or_default(), path }
    }

    pub fn base(&self) -> &Path {
        &self.base
    }

    /// Blocks. Nothing in the `private` folder is read, wherever the roots are.
    pub fn run(&self, private: &Path, limit: usize) -> Object {
        let Some(path) = &self.path else { return mcp::error_result("`path` must be a string.") };
        match self.read(path, private, limit) {
            Ok(text) => mcp::text_result(&text),
            Err(error) => mcp::error_result(&format!("Cannot read {path}: {error}.")),
        }
    }

    fn read(&self, path: &str, private: &Path, limit: usize) -> io::Result<String> {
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
        let mut bytes = Vec::new();
        file.take(limit as u64).read_to_end(&mut bytes)?;
        files::decode(&bytes)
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
