//! What a platform provides, as provided by one that has no sandbox. `linux/` takes this file's place on Linux.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use tokio::sync::mpsc;

use crate::{Enforced, Sandbox, Unenforceable, keeper};

pub fn this_executable() -> io::Result<PathBuf> {
    env::current_exe()
}

pub fn check(_: &Sandbox) -> Result<Enforced, Unenforceable> {
    Err(no_sandbox())
}

pub fn instruct(_: &mut tokio::process::Command, _: &Sandbox, _: mpsc::Sender<String>) -> io::Result<()> {
    Err(io::Error::other(no_sandbox()))
}

pub fn bequeath(_: &mut Command, _: std::sync::Arc<std::fs::File>) -> io::Result<()> {
    Err(io::Error::other("running a program from memory needs Linux"))
}

pub fn run_if_probe() {}

pub fn keep(mut leader: Command) -> io::Result<i32> {
    keeper::keep(|| leader.process_group(0).spawn())
}

fn no_sandbox() -> Unenforceable {
    Unenforceable {
        missing: "the sandbox needs Linux on x86-64 or AArch64".into(),
        choices: "set `sandbox = false` to run the server unconfined".into(),
    }
}
