//! The gateway's side of BPC2: a plugin's signed package, a session with its process, and the conformance cases.

pub mod check;
mod fault;
mod hearing;
mod package;
mod session;

pub use fault::Fault;
pub use package::{Executable, Package, PackageError, manifest_path};
pub use session::{Answer, Request, Session};
