//! The Landlock rules for a tree.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, openat2};

use super::zones::{Access, Zones};
use super::{Plan, host_rules};

pub struct Ruleset {
    rules: RulesetCreated,
    abi: ABI,
}

impl Ruleset {
    pub fn new(plan: &Plan, zones: &Zones) -> io::Result<Self> {
        let abi = ABI::from(plan.host.landlock_abi);
        let mut ruleset = Self { rules: create(plan, abi).map_err(failure)?, abi };
        for zone in zones.iter().filter(|zone| zone.access != Access::Hidden) {
            ruleset.allow_around_holes(&zone.path, zone.access, zones)?;
        }
        Ok(ruleset)
    }

    /// Confines the calling process for good.
    pub fn enforce(mut self) -> io::Result<()> {
        self.allow(&Path::new("/proc/self").canonicalize()?, Access::Read)?;
        self.rules.restrict_self().map(drop).map_err(failure)
    }

    fn allow_around_holes(&mut self, path: &Path, access: Access, zones: &Zones) -> io::Result<()> {
        if !zones.has_hole(path, access) {
            return self.allow(path, access);
        }
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            if zones.access(&path) != access {
                continue;
            }
            if metadata.is_dir() {
                self.allow_around_holes(&path, access, zones)?;
            } else if metadata.is_file() && metadata.permissions().mode() & 0o111 != 0 {
                // A rule stays with a file that is renamed, perhaps to a hidden name. So only
                // programs get one, as running them is what the supervisor cannot do for the tree.
                self.allow(&path, Access::Read)?;
            }
        }
        Ok(())
    }

    fn allow(&mut self, path: &Path, access: Access) -> io::Result<()> {
        // What has gone, or has been swapped for a symlink since it was looked at, gets no rule.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let Ok(file) = openat2(rustix::fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) else {
            return Ok(());
        };
        let is_folder = FileType::from_raw_mode(fstat(&file)?.st_mode).is_dir();
        let possible = if is_folder { AccessFs::from_all(self.abi) } else { AccessFs::from_file(self.abi) };
        (&mut self.rules).add_rule(PathBeneath::new(file, rights(access) & possible)).map(drop).map_err(failure)
    }
}

fn create(plan: &Plan, abi: ABI) -> Result<RulesetCreated, RulesetError> {
    let ruleset = landlock::Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    // The filter sees to this already.
    if abi >= ABI::V4 && host_rules(&plan.sandbox.network).is_some() {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
    }
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    ruleset.create()
}

/// Moving between folders and connecting to sockets are left to the supervisor.
fn rights(access: Access) -> BitFlags<AccessFs> {
    use AccessFs::*;
    let read = ReadFile | ReadDir | Execute;
    let contents = ReadFile | WriteFile | Truncate | IoctlDev;
    let names = MakeReg | MakeDir | MakeSym | MakeFifo | MakeSock | RemoveFile | RemoveDir;
    match access {
        Access::Hidden => BitFlags::EMPTY,
        Access::Device => contents,
        Access::Read => read,
        Access::Write | Access::Private => read | contents | names,
    }
}

fn failure(error: RulesetError) -> io::Error {
    io::Error::other(format!("the sandbox cannot set up Landlock: {error}"))
}
