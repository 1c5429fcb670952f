//! The process that stands between the launcher and a tree.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{self, Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group, wait};
use tokio::signal::unix::{self as signals, SignalKind};
use tokio::time::timeout;

use crate::{platform, processes};

/// What a keeper has for its `argv[0]`.
pub const NAME: &str = "counterfoil-keeper";

/// Goes before the name of each variable meant for the leader, so that the likes of `LD_PRELOAD` miss the keeper.
pub const PASS_ON: &str = "PASS_";

/// The variable that holds an [`Image`](crate::Image)'s descriptor, and its kill grace in milliseconds.
pub const IMAGE: &str = "COUNTERFOIL_IMAGE";
/// Whether this executable knows to act as a keeper, so that it is safe to start it again.
pub static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

/// How long a server has to leave after its input closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

/// Call this first in `main`. In a keeper it never returns.
pub fn run_if_keeper() {
    IS_INSTALLED.store(true, Ordering::Relaxed);
    platform::run_if_probe();
    let mut args = env::args_os();
    let (Some(true), Some(program)) = (args.next().map(|name| name == NAME), args.next()) else { return };
    let mut leader = Command::new(&program);
    leader.args(args).env_clear().envs(env::vars_os().filter_map(|(name, value)| {
        Some((OsStr::from_bytes(name.as_bytes().strip_prefix(PASS_ON.as_bytes())?).to_owned(), value))
    }));
    if image().is_some() {
        leader.stdout(io::stderr());
    }
    process::exit(platform::keep(leader).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "cannot run {}: {error}", program.display());
        127
    }))
}

pub fn image() -> Option<(RawFd, Duration)> {
    let text = env::var(IMAGE).ok()?;
    let (file, kill_grace) = text.split_once(' ')?;
    Some((file.parse().ok()?, Duration::from_millis(kill_grace.parse().ok()?)))
}

/// Looks after the process that `start` starts, and all of its descendants. Returns its status once they are gone.
pub fn keep(start: impl FnOnce() -> io::Result<Child>) -> io::Result<i32> {
    // The runtime is not dropped, as that would wait for the launcher to go.
    ManuallyDrop::new(tokio::runtime::Builder::new_current_thread().enable_all().build()?).block_on(watch(start))
}

/// While a keeper holds the pipes, neither end would see the other close.
pub fn let_go_of_pipes() -> io::Result<()> {
    let null = fs::File::open("/dev/null")?;
    Ok(rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null))?)
}

/// As a shell would report it.
pub fn exit_code(status: WaitStatus) -> Option<i32> {
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))
}

async fn watch(start: impl FnOnce() -> io::Result<Child>) -> io::Result<i32> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    let mut stop = signals::signal(SignalKind::terminate())?;
    let exits = signals::signal(SignalKind::child())?;
    let mut tree = Tree { leader: Pid::from_child(&start()?), status: None, exits };
    let _ = let_go_of_pipes();

    tokio::select! {
        () = tree.leader_exit() => {}
        _ = stop.recv() => {}
        _ = tokio::task::spawn_blocking(wait_for_launcher_to_go) => {}
    }
    let (before_term, before_kill) = image().map_or((GRACE, GRACE), |(_, kill_grace)| (Duration::ZERO, kill_grace));
    // What a crashed server leaves behind may hold its pipes open, and so hide the crash.
    let before_kill = if tree.status.is_some() { before_kill.min(GRACE / 10) } else { before_kill };
    let _ = timeout(before_term, tree.leader_exit()).await;
    if !before_kill.is_zero() {
        tree.signal(Signal::TERM);
        let _ = timeout(before_kill, tree.last_exit()).await;
    }
    // Each round orphans the next generation, which comes to us.
    while !tree.reap() {
        tree.signal(Signal::KILL);
        let _ = timeout(Duration::from_millis(10), tree.last_exit()).await;
    }
    // Elsewhere orphans do not come to us, and the group is all that we know of them.
    if cfg!(not(target_os = "linux")) {
        let _ = kill_process_group(tree.leader, Signal::KILL);
    }
    Ok(tree.status.unwrap_or(1))
}

/// A pipe whose last reader has gone reports an error, whichever events were asked for.
fn wait_for_launcher_to_go() {
    let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&io::stderr(), PollFlags::HUP)], None));
}

struct Tree {
    leader: Pid,
    /// The leader's.
    status: Option<i32>,
    exits: signals::Signal,
}

impl Tree {
    async fn leader_exit(&mut self) {
        while !self.reap() && self.status.is_none() {
            self.exits.recv().await;
        }
    }

    async fn last_exit(&mut self) {
        while !self.reap() {
            self.exits.recv().await;
        }
    }

    /// Collects the children that have exited, and says whether none is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.leader => self.status = exit_code(status),
                Ok(Some(_)) => {}
                Ok(None) => return false,
                Err(_) => return true,
            }
        }
    }

    /// Signals only what we have not yet reaped, whose ids cannot have been given to another process.
    fn signal(&mut self, signal: Signal) {
        if self.reap() {
            return;
        }
        if self.status.is_none() {
            let _ = kill_process_group(self.leader, signal);
        }
        for child in processes::all().filter(|process| process.parent == Some(getpid())) {
            let _ = kill_process(child.id, signal);
        }
    }
}
