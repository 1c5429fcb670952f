//! Why code cannot be pinned or started.

use std::io;
use std::path::{Path, PathBuf};

use counterfoil_core::text::visible;

const NAMED_FILES: usize = 5;

pub type Result<T> = std::result::Result<T, CodeError>;

#[derive(Debug, thiserror::Error)]
pub enum CodeError {
    #[error("its code has changed since it was pinned: {}", a_few(.0))]
    Changed(Vec<String>),
    #[error(
        "`{tool} {option}` is not an option that can be pinned; remove it, or set `pin = false` and `sandbox = false`"
    )]
    UnknownOption { tool: &'static str, option: String },
    /// The command cannot be made sense of. The text says what to write instead.
    #[error("{0}")]
    Unclear(String),
    #[error("cannot run {}: no such program; install it, or give its whole path", .0.display())]
    NoProgram(PathBuf),
    #[error("{0} must be built, which runs its code unconfined; set `install_scripts = true` to allow that")]
    NeedsScripts(String),
    #[error("{tool} failed: {output}")]
    Tool { tool: String, output: String },
    #[error("{tool} did not finish in {seconds} seconds; check that it can reach its registry, and try again")]
    Timeout { tool: String, seconds: u64 },
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Plugin(#[from] crate::plugin::PackageError),
}

impl CodeError {
    pub fn is_changed_code(&self) -> bool {
        matches!(self, Self::Changed(_))
    }
}

fn a_few(files: &[String]) -> String {
    let named = files.iter().take(NAMED_FILES).map(|file| visible(file)).collect::<Vec<_>>().join(", ");
    match files.len().saturating_sub(NAMED_FILES) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

pub trait At<T> {
    /// Names the file that an error is about.
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| CodeError::Io { path: path.into(), cause })
    }
}
