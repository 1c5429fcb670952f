//! The sandbox on Linux.
//!
//! Landlock bounds the files that a tree can open, and a seccomp filter the calls that it can make.
//! What neither can express, the filter hands to the [`supervisor`] in the keeper. That much is the
//! same on every host. Namespaces and a cgroup are added where the host has them to give.

mod bpf;
mod cgroup;
mod confine;
mod filter;
mod host;
mod namespaces;
mod ruleset;
mod scratch;
mod supervisor;
mod sys;
mod system;
mod zones;

use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs, io};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use self::host::Host;
pub use self::host::run_if_probe;
use crate::{Enforced, HostRule, Network, Sandbox, Unenforceable, keeper};

/// The variable in which a keeper finds its [`Plan`].
const PLAN: &str = "COUNTERFOIL_SANDBOX";

#[derive(Serialize, Deserialize)]
struct Plan {
    sandbox: Sandbox,
    host: Host,
    /// The pipe that takes a line for each refused connection.
    refusals: RawFd,
}

/// This path works even after the executable has been replaced by an upgrade.
pub fn this_executable() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

pub fn check(sandbox: &Sandbox) -> Result<Enforced, Unenforceable> {
    Host::get()?.check(sandbox)
}

/// Has `keeper` confine its tree, and send refused destinations to `report`.
pub fn instruct(
    keeper: &mut tokio::process::Command,
    sandbox: &Sandbox,
    report: mpsc::Sender<String>,
) -> io::Result<()> {
    let host = Host::get().map_err(io::Error::other)?;
    host.check(sandbox).map_err(io::Error::other)?;
    let needed = || sandbox.read.iter().chain(&sandbox.write).chain(&sandbox.code);
    if let Some(path) = needed().chain(&sandbox.hidden).chain([&sandbox.home]).find(|path| path.is_relative()) {
        return Err(io::Error::other(format!("the sandbox needs an absolute path, not `{}`", path.display())));
    }
    for path in needed() {
        fs::metadata(path).map_err(while_trying(format_args!("grant {}", path.display())))?;
    }

    let (writer, reader) = pipe::pipe()?;
    let writer = writer.into_nonblocking_fd()?;
    let plan = Plan { sandbox: sandbox.clone(), host: host.clone(), refusals: writer.as_raw_fd() };
    keeper.env(PLAN, serde_json::to_string(&plan)?);
    sys::bequeath(keeper.as_std_mut(), writer);
    tokio::spawn(async move {
        let mut lines = BufReader::new(reader).lines();
        while let Ok(Some(destination)) = lines.next_line().await {
            let _ = report.try_send(destination);
        }
    });
    Ok(())
}

pub fn bequeath(command: &mut Command, file: std::sync::Arc<fs::File>) -> io::Result<()> {
    sys::bequeath(command, file);
    Ok(())
}

pub fn keep(mut leader: Command) -> io::Result<i32> {
    match env::var_os(PLAN) {
        Some(plan) => confine::keep(&serde_json::from_slice(plan.as_encoded_bytes())?, leader),
        None => keeper::keep(|| leader.process_group(0).spawn()),
    }
}

/// The destinations that a tree is held to, unless its network is open.
fn host_rules(network: &Network) -> Option<&[HostRule]> {
    match network {
        Network::Off => Some(&[]),
        Network::Hosts(rules) => Some(rules),
        Network::Open => None,
    }
}

fn has_host_rules(network: &Network) -> bool {
    host_rules(network).is_some_and(|rules| !rules.is_empty())
}

/// A path that leads to the very file behind `file`, whatever has become of its name.
fn path_to(file: &impl AsRawFd) -> PathBuf {
    Path::new("/proc/self/fd").join(file.as_raw_fd().to_string())
}

fn while_trying<E: Into<io::Error>>(action: impl fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("the sandbox cannot {action}: {error}"))
    }
}
