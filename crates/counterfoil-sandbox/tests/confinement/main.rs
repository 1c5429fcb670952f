//! Runs real programs confined: every case on every kind of host, and as an ordinary user too when run as root.
//!
//! A host is probed once per process, so each trial starts this executable again.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "these are tests, though not `#[test]` functions")]

mod files;
mod network;
mod processes;
mod world;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, iter};

use libtest_mimic::{Arguments, Failed, Trial};

use crate::world::World;

const NOBODY: u32 = 65534;

/// A name, the highest Landlock ABI, and the setting for namespaces.
type Host = (&'static str, &'static str, &'static str);
const HOSTS: [Host; 5] = [
    ("native", "", ""),
    ("no_namespaces", "", "off"),
    ("ubuntu_22_04", "1", ""),
    ("ubuntu_24_04", "4", "off"),
    ("least", "1", "off"),
];

type Case = (&'static str, fn(World));

#[macro_export]
macro_rules! cases {
    ($($case:ident),* $(,)?) => { &[$((stringify!($case), $case)),*] };
}

fn main() -> ExitCode {
    counterfoil_sandbox::run_if_keeper();
    let cases = [files::CASES, network::CASES, processes::CASES].concat();
    if let Ok(wanted) = env::var("CASE") {
        cases.iter().chain(network::PARTS).chain(processes::PARTS).find(|case| case.0 == wanted).unwrap().1(
            World::new(),
        );
        return ExitCode::SUCCESS;
    }

    // The build folder may be closed to other users.
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
    let executable = folder.path().join("confinement");
    fs::copy(env::current_exe().unwrap(), &executable).unwrap();

    let mut trials = Vec::new();
    for user in iter::once(None).chain(rustix::process::geteuid().is_root().then_some(Some(NOBODY))) {
        for (host, &(case, _)) in HOSTS.into_iter().flat_map(|host| cases.iter().map(move |case| (host, case))) {
            let name = format!("{case}::{}{}", host.0, if user.is_some() { "::ordinary_user" } else { "" });
            let executable = executable.clone();
            trials.push(Trial::test(name, move || run(&executable, case, host, user)));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn run(executable: &Path, case: &str, (_, abi, namespaces): Host, user: Option<u32>) -> Result<(), Failed> {
    let mut command = Command::new(executable);
    command.env_clear().env("PATH", world::PATH).env("CASE", case).current_dir("/");
    command.env("COUNTERFOIL_LANDLOCK_ABI", abi).env("COUNTERFOIL_NAMESPACES", namespaces);
    if let Some(user) = user {
        command.uid(user).gid(user);
    }
    let output = command.output()?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}
