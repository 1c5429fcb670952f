//! Ways to reach a person outside their client: a terminal that they watch, and a command of their choice.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use counterfoil_core::text::{clip, visible};
use counterfoil_store::Pending;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{FlockType, fcntl_getlk};
use tokio::io::AsyncWriteExt;

use super::view;
use crate::state::State;

/// Tells every gateway, for as long as it is held, that a person is looking.
pub struct Watching {
    _lock: File,
}

impl Watching {
    pub fn begin(state: &State) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(watchers(state))?;
        fcntl_lock(&file, FlockOperation::LockShared)?;
        Ok(Self { _lock: file })
    }
}

pub fn is_watched(state: &State) -> bool {
    let holder = |file| fcntl_getlk(file, &FlockType::WriteLock.into()).ok().flatten();
    File::open(watchers(state)).ok().and_then(holder).is_some()
}

fn watchers(state: &State) -> PathBuf {
    state.folder().join("watchers")
}

/// Starts it, and says whether that worked. What the agent wrote is only ever on its input and in variables.
pub fn run_command(words: &[String], folder: &Path, pending: &Pending, lasts: Duration) -> bool {
    let Some((program, args)) = words.split_first() else { return false };
    let mut command = tokio::process::Command::new(program);
    command.args(args).current_dir(folder);
    command.env("COUNTERFOIL_APPROVAL_ID", pending.proposal.id.to_string());
    command.env("COUNTERFOIL_APPROVAL_SUMMARY", &*clip(&view::summary(pending), 1000));
    // Our own standard streams may be a client's connection.
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let started = command.spawn().inspect_err(|error| tracing::warn!("approvals.command did not start: {error}"));
    let (Ok(mut child), input) = (started, format!("{}\n", visible(&view::json(pending).to_json().compact()))) else {
        return false;
    };
    tokio::spawn(tokio::time::timeout(lasts, async move {
        if let Some(mut stdin) = child.stdin.take() {
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        if let Some(output) = child.wait_with_output().await.ok().filter(|output| !output.status.success()) {
            let said = String::from_utf8_lossy(&output.stderr);
            tracing::warn!("approvals.command ended with {}: {}", output.status, clip(said.trim(), 300));
        }
    }));
    true
}
