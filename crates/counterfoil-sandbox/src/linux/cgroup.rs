//! Limits on memory and processes, where a version 2 cgroup is ours to divide.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process;

use rustix::fs::{Access, access, getxattr};
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use crate::Sandbox;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "counterfoil-server-";
const DEFAULT_MEMORY: u64 = 4 << 30;
const DEFAULT_PROCESSES: u64 = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub struct Delegation {
    folder: PathBuf,
    controllers: Vec<String>,
}

impl Delegation {
    /// A cgroup with processes cannot limit its children, so this is usually the parent of our own.
    pub fn find() -> Option<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = Path::new(ROOT).join(memberships.lines().find_map(|line| line.strip_prefix("0::/"))?);
        own.ancestors().take_while(|folder| folder.starts_with(ROOT)).find_map(|folder| {
            let read = |file| fs::read_to_string(folder.join(file)).ok();
            let offer = if read("cgroup.procs")?.is_empty() { "cgroup.controllers" } else { "cgroup.subtree_control" };
            let mut controllers: Vec<_> = read(offer)?.split_whitespace().map(String::from).collect();
            controllers.retain(|name| name == "memory" || name == "pids");
            let is_ours = is_delegated(folder) || folder == own;
            let is_usable = !controllers.is_empty() && access(folder.join("cgroup.procs"), Access::WRITE_OK).is_ok();
            (is_ours && is_usable).then(|| Self { folder: folder.into(), controllers })
        })
    }

    pub fn controls(&self, controller: &str) -> bool {
        self.controllers.iter().any(|name| name == controller)
    }

    pub fn divide(&self, sandbox: &Sandbox) -> io::Result<Cgroup> {
        self.sweep();
        let folder = self.folder.join(format!("{PREFIX}{}", process::id()));
        fs::create_dir_all(&folder)?;
        let cgroup = Cgroup { folder };
        for (controller, limit) in [
            ("memory", sandbox.memory.unwrap_or(DEFAULT_MEMORY)),
            ("pids", sandbox.processes.unwrap_or(DEFAULT_PROCESSES)),
        ] {
            if self.controls(controller) {
                fs::write(self.folder.join("cgroup.subtree_control"), format!("+{controller}"))?;
                fs::write(cgroup.folder.join(format!("{controller}.max")), limit.to_string())?;
            }
        }
        // The file is missing where swap is not counted.
        let _ = fs::write(cgroup.folder.join("memory.swap.max"), "0");
        Ok(cgroup)
    }

    /// Removes the empty cgroups of keepers that were killed.
    fn sweep(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let keeper = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
            if keeper.is_some_and(|id| !Path::new("/proc").join(id).exists()) {
                let _ = fs::remove_dir(entry.path());
            }
        }
    }
}

/// Root owns every cgroup, so it goes by the mark that systemd puts on those that it has handed over.
fn is_delegated(folder: &Path) -> bool {
    if geteuid().is_root() {
        let is_marked = |folder: &Path| getxattr(folder, "trusted.delegate", &mut [0; 8]).is_ok();
        return folder.ancestors().any(is_marked);
    }
    folder.metadata().is_ok_and(|folder| folder.uid() == geteuid().as_raw())
}

/// Removed when dropped.
pub struct Cgroup {
    folder: PathBuf,
}

impl Cgroup {
    /// A process joins by writing `0` to this.
    pub fn door(&self) -> io::Result<File> {
        File::options().write(true).open(self.folder.join("cgroup.procs"))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The kernel kills without a word, and this is the last chance to say why.
        let events = fs::read_to_string(self.folder.join("memory.events")).unwrap_or_default();
        if events.lines().any(|line| line.strip_prefix("oom ").is_some_and(|count| count != "0")) {
            let _ = writeln!(io::stderr(), "it ran out of memory; raise `memory` in its `sandbox`");
        }
        let _ = fs::remove_dir(&self.folder);
    }
}
