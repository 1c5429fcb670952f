//! A tree's own view of processes and shared memory.

use std::io::{self, Write};
use std::{fs, process};

use rustix::mount::{MountFlags, mount};
use rustix::process::{Signal, WaitOptions, getegid, geteuid, kill_process, set_parent_process_death_signal, waitpid};
use rustix::thread::UnshareFlags;

use super::{sys, while_trying};
use crate::keeper;

/// Runs `init` as process 1 of new namespaces, passes SIGTERM on to it, and returns its status.
/// If either process is killed, the kernel ends everything inside.
pub fn run_inside(init: impl FnOnce() -> io::Result<i32>) -> io::Result<i32> {
    enter().map_err(while_trying("make its namespaces"))?;
    // Process 1 would lose a signal that came before it had a handler, unless the signal is held.
    sys::hold_signals(true);
    let Some(child) = sys::fork()? else {
        let status = furnish().map_err(while_trying("mount /proc and /dev/shm")).and_then(|()| init());
        process::exit(status.unwrap_or_else(|error| {
            let _ = writeln!(io::stderr(), "{error}");
            127
        }))
    };
    let _ = keeper::let_go_of_pipes();
    loop {
        if sys::next_held_signal() == libc::SIGTERM {
            let _ = kill_process(child, Signal::TERM);
        }
        if let Some((_, status)) = waitpid(Some(child), WaitOptions::NOHANG)? {
            return Ok(keeper::exit_code(status).unwrap_or(1));
        }
    }
}

fn enter() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    sys::unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Mounts made under a new user namespace do not propagate out of it.
fn furnish() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    mount("proc", "/proc", "proc", plain | MountFlags::NOEXEC, None)?;
    Ok(mount("tmpfs", "/dev/shm", "tmpfs", plain, c"size=512m")?)
}
