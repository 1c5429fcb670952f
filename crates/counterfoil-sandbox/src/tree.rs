//! The launcher's hold on a process tree.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;

use crate::{Sandbox, keeper, platform};

const UNREAD_REFUSALS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// The whole environment: nothing is inherited.
    pub env: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    pub sandbox: Option<Sandbox>,
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub reports: Reports,
}

pub struct Reports {
    /// Dropping this ends the tree.
    pub stderr: ChildStderr,
    /// The `host:port` of each connection that the sandbox refused. What is not read in time is lost.
    pub blocked: mpsc::Receiver<String>,
}

/// For a program that is an open file, and talks over a socket. Its `stdout` joins its `stderr`.
pub struct Image {
    /// It keeps its number in the tree, where a launch can name it as `/proc/self/fd/N`.
    pub file: std::sync::Arc<std::fs::File>,
    /// Its `stdin`.
    pub socket: OwnedFd,
    /// When its tree is ended, it gets SIGTERM at once, and SIGKILL after this. With no grace, only SIGKILL.
    pub kill_grace: Duration,
}

/// Dropping this ends the tree, without waiting for it.
pub struct ProcessTree {
    keeper: Child,
}

impl Launch {
    /// A program that cannot be run shows as a tree that says why on `stderr` and exits with 127.
    pub fn spawn(&self) -> io::Result<(ProcessTree, Pipes)> {
        let (mut tree, reports) = self.spawn_keeper(|keeper| {
            keeper.stdin(Stdio::piped()).stdout(Stdio::piped());
            Ok(())
        })?;
        let (stdin, stdout) =
            tree.keeper.stdin.take().zip(tree.keeper.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((tree, Pipes { stdin, stdout, reports }))
    }

    pub fn spawn_image(&self, Image { file, socket, kill_grace }: Image) -> io::Result<(ProcessTree, Reports)> {
        self.spawn_keeper(|keeper| {
            keeper.env(keeper::IMAGE, format!("{} {}", file.as_raw_fd(), kill_grace.as_millis()));
            platform::bequeath(keeper.stdin(socket).stdout(Stdio::null()).as_std_mut(), file)
        })
    }

    fn spawn_keeper(&self, connect: impl FnOnce(&mut Command) -> io::Result<()>) -> io::Result<(ProcessTree, Reports)> {
        if !keeper::IS_INSTALLED.load(Ordering::Relaxed) {
            return Err(io::Error::other("`run_if_keeper` must be called at the start of `main`"));
        }
        let mut keeper = Command::new(platform::this_executable()?);
        keeper.arg0(keeper::NAME).arg(&self.program).args(&self.args).env_clear();
        for (name, value) in &self.env {
            keeper.env(OsString::from_iter([keeper::PASS_ON.as_ref(), name.as_os_str()]), value);
        }
        let (report, blocked) = mpsc::channel(UNREAD_REFUSALS);
        if let Some(sandbox) = &self.sandbox {
            platform::instruct(&mut keeper, sandbox, report)?;
        }
        connect(&mut keeper)?;
        let mut keeper = keeper
            .current_dir(&self.folder)
            // A signal to the launcher's whole group must leave the keeper to clean up.
            .process_group(0)
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| io::Error::new(error.kind(), format!("{error}, in {}", self.folder.display())))?;
        let stderr = keeper.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((ProcessTree { keeper }, Reports { stderr, blocked }))
    }
}

impl ProcessTree {
    /// Waits until no process of the tree is left. Close its `stdin` first, so that it can leave in peace.
    pub async fn end(mut self) -> io::Result<ExitStatus> {
        self.tell_keeper_to_stop();
        self.keeper.wait().await
    }

    /// Waits for it to end by itself.
    pub async fn exit(&mut self) -> io::Result<ExitStatus> {
        self.keeper.wait().await
    }

    fn tell_keeper_to_stop(&self) {
        if let Some(pid) = self.keeper.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.tell_keeper_to_stop();
    }
}
