//! What this host offers, and whether that is enough.

use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::{env, fs, io};

use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use serde::{Deserialize, Serialize};

use super::cgroup::Delegation;
use super::{bpf, has_host_rules, namespaces, sys, this_executable, zones};
use crate::{Enforced, Network, Sandbox, Unenforceable, keeper};

/// What the process that tries things out has for its `argv[0]`, and the bits of its exit status.
const PROBE: &str = "counterfoil-probe";
const CAN_SUPERVISE: i32 = 8;
const HAS_NAMESPACES: i32 = 16;

const UNCONFINED: &str = "set `sandbox = false` to run the server unconfined";

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub landlock_abi: i32,
    pub has_namespaces: bool,
    /// Whether a keeper can take hold of its tree's sockets. Containers often forbid it.
    pub lends_sockets: bool,
    pub cgroup: Option<Delegation>,
}

impl Host {
    pub fn get() -> Result<&'static Self, Unenforceable> {
        static HOST: LazyLock<Result<Host, Unenforceable>> = LazyLock::new(Host::probe);
        HOST.as_ref().map_err(Clone::clone)
    }

    fn probe() -> Result<Self, Unenforceable> {
        let lacking = |missing: &str, fix: &str| Unenforceable {
            missing: missing.into(),
            choices: format!("{fix}, or {UNCONFINED}"),
        };
        let highest_abi = match env::var_os("COUNTERFOIL_LANDLOCK_ABI").filter(|text| !text.is_empty()) {
            Some(text) => (text.to_str().and_then(|text| text.parse().ok()))
                .ok_or_else(|| lacking("COUNTERFOIL_LANDLOCK_ABI is not a number", "unset it"))?,
            None => i32::MAX,
        };
        let landlock_abi = sys::landlock_abi().min(highest_abi);
        if landlock_abi < 1 {
            return Err(lacking(
                "this host has no Landlock, which confines files",
                "use Linux 5.15 or later with `landlock` in its `lsm=` list",
            ));
        }
        if fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| matches!(scope.trim(), "2" | "3"))
        {
            return Err(lacking(
                "this host does not let a process look into its children, as the sandbox must",
                "set the sysctl `kernel.yama.ptrace_scope` to 1",
            ));
        }
        let found = ask_probe(env::var_os("COUNTERFOIL_NAMESPACES").is_none_or(|setting| setting != "off"))
            .map_err(|error| lacking(&format!("this host could not be examined ({error})"), "start again"))?;
        if found & CAN_SUPERVISE == 0 {
            return Err(lacking(
                "seccomp notifications are missing here, or taken by a surrounding sandbox",
                "run outside that sandbox",
            ));
        }
        let lends_sockets = pidfd_open(getpid(), PidfdFlags::empty())
            .and_then(|me| pidfd_getfd(&me, me.as_raw_fd(), PidfdGetfdFlags::empty()))
            .is_ok();
        let has_namespaces = found & HAS_NAMESPACES != 0;
        Ok(Self { landlock_abi, has_namespaces, lends_sockets, cgroup: Delegation::find() })
    }

    pub fn check(&self, sandbox: &Sandbox) -> Result<Enforced, Unenforceable> {
        let network = match sandbox.network {
            Network::Open => "network=open",
            _ if !has_host_rules(&sandbox.network) => "network=off",
            _ if self.lends_sockets => "network=hosts",
            _ => {
                return Err(Unenforceable {
                    missing: "a list of hosts needs the `pidfd_getfd` call, which is forbidden here".into(),
                    choices: "allow it (in Docker, with `--cap-add SYS_PTRACE`), \
                        or set `network = true` for the whole network or `network = []` for none"
                        .into(),
                });
            }
        };
        let (mut words, mut gaps) = (vec!["files", network, "sockets", "processes"], Vec::new());
        for (controller, setting, limit, subject) in [
            ("memory", "memory", sandbox.memory, "Memory"),
            ("pids", "processes", sandbox.processes, "The number of processes"),
        ] {
            let missing = format!("no cgroup (version 2) with the {controller} controller is delegated to this user");
            if self.cgroup.as_ref().is_some_and(|cgroup| cgroup.controls(controller)) {
                words.push(controller);
            } else if limit.is_none() {
                gaps.push(format!("{subject} is not limited: {missing}."));
            } else {
                return Err(Unenforceable {
                    missing: format!("`{setting}` cannot be limited: {missing}"),
                    choices: format!("start under `systemd-run --user --scope`, or remove `{setting}` from `sandbox`"),
                });
            }
        }
        if !self.has_namespaces {
            gaps.push(
                "This host gives no user namespaces, so the server has no /dev/shm, \
                and its children would outlive a keeper that was killed."
                    .into(),
            );
        }
        if !self.lends_sockets {
            gaps.push(
                "`pidfd_getfd` is forbidden here, so refused hosts go unreported and no Unix socket works.".into(),
            );
        }
        gaps.extend(
            zones::void_grants(sandbox)
                .map(|(path, reason)| format!("The grant of {} has no effect: {reason}.", path.display())),
        );
        Ok(Enforced { words, gaps })
    }
}

fn ask_probe(try_namespaces: bool) -> io::Result<i32> {
    if !keeper::IS_INSTALLED.load(Ordering::Relaxed) {
        return Err(io::Error::other("`run_if_keeper` must be called at the start of `main`"));
    }
    let mut probe = Command::new(this_executable()?);
    probe.arg0(PROBE).args(try_namespaces.then_some("namespaces")).env_clear();
    let status = probe.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    let found = status.code().filter(|code| code & !(CAN_SUPERVISE | HAS_NAMESPACES) == 0);
    found.ok_or_else(|| io::Error::other(status.to_string()))
}

/// Only trying tells: under AppArmor, for one, a namespace can be made but not used.
pub fn run_if_probe() {
    let mut args = env::args_os();
    if args.next().is_none_or(|name| name != PROBE) {
        return;
    }
    let _ = rustix::thread::set_no_new_privs(true);
    let found = if sys::install_filter(&bpf::compile(&[])).is_ok() { CAN_SUPERVISE } else { 0 };
    process::exit(match args.next().map(|_| namespaces::run_inside(|| Ok(0))) {
        Some(Ok(0)) => found | HAS_NAMESPACES,
        _ => found,
    })
}
