//! Launches a process tree, confines it, and ends all of it however the launcher ends.
//!
//! Each tree has a keeper: this same executable, started again. The keeper adopts every orphan
//! in the tree, and ends them all when its child exits, when it is told to stop, or when nobody
//! is left to read its standard error, which is how it notices a launcher that was killed.
//! It also sets up the tree's [`Sandbox`].

mod host_rule;
mod keeper;
mod processes;
mod sandbox;
mod tree;

#[cfg_attr(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")), path = "linux/mod.rs")]
mod platform;

pub use host_rule::{BadHostRule, HostRule};
pub use keeper::run_if_keeper;
pub use sandbox::{Enforced, Network, Sandbox, Unenforceable};
pub use tree::{Image, Launch, Pipes, ProcessTree, Reports};
