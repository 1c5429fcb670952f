//! The process that stands between the launcher and a tree.

use std::ffi::OsString;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait};
use tokio::signal::unix::{self as signals, SignalKind};
use tokio::time::timeout;

/// What a keeper has for its `argv[0]`.
pub const NAME: &str = "counterfoil-keeper";

/// Whether this executable knows to act as a keeper, so that it is safe to start it again.
pub static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

/// How long a server has to leave after its input closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

/// Call this first in `main`. In a keeper it never returns.
pub fn run_if_keeper() {
    IS_INSTALLED.store(true, Ordering::Relaxed);
    let mut args = env::args_os();
    let (Some(true), Some(program)) = (args.next().map(|name| name == NAME), args.next()) else { return };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    // The runtime is not dropped, as that would wait for the launcher to go.
    let status = runtime.and_then(|runtime| ManuallyDrop::new(runtime).block_on(keep(&program, args)));
    process::exit(status.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "cannot run {}: {error}", program.display());
        127
    }))
}

async fn keep(program: &OsString, args: env::ArgsOs) -> io::Result<i32> {
    rustix::process::set_child_subreaper(Some(getpid()))?;
    let mut stop = signals::signal(SignalKind::terminate())?;
    let exits = signals::signal(SignalKind::child())?;
    let null = fs::File::open("/dev/null")?;

    let leader = Pid::from_child(&Command::new(program).args(args).process_group(0).spawn()?);
    let mut tree = Tree { leader, status: None, exits };
    // While we hold the pipes, neither end would see the other close.
    let _ = (rustix::stdio::dup2_stdin(&null), rustix::stdio::dup2_stdout(&null));

    tokio::select! {
        () = tree.leader_exit() => {}
        _ = stop.recv() => {}
        _ = tokio::task::spawn_blocking(wait_for_launcher_to_go) => {}
    }
    // What a crashed server leaves behind may hold its pipes open, and so hide the crash.
    let patience = if tree.status.is_some() { GRACE / 10 } else { GRACE };
    let _ = timeout(GRACE, tree.leader_exit()).await;
    tree.signal(Signal::TERM);
    let _ = timeout(patience, tree.last_exit()).await;
    // Each round orphans the next generation, which comes to us.
    while !tree.reap() {
        tree.signal(Signal::KILL);
        let _ = timeout(Duration::from_millis(10), tree.last_exit()).await;
    }
    Ok(tree.status.unwrap_or(1))
}

/// A pipe whose last reader has gone reports an error, whichever events were asked for.
fn wait_for_launcher_to_go() {
    let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&io::stderr(), PollFlags::empty())], None));
}

struct Tree {
    leader: Pid,
    /// The leader's, as a shell would report it.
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
                Ok(Some((pid, status))) if pid == self.leader => {
                    self.status = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                }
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
        for child in children() {
            let _ = kill_process(child, signal);
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name before these fields may hold anything, brackets included.
        let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        (Pid::from_raw(fields.split_whitespace().nth(1)?.parse().ok()?)? == getpid()).then_some(pid)
    })
}
