//! Launches a process tree, and ends all of it however the launcher ends.
//!
//! Each tree has a keeper: this same executable, started again. The keeper adopts every orphan
//! in the tree, and ends them all when its child exits, when it is told to stop, or when nobody
//! is left to read its standard error, which is how it notices a launcher that was killed.

mod keeper;
mod tree;

pub use keeper::run_if_keeper;
pub use tree::{Launch, Pipes, ProcessTree};
