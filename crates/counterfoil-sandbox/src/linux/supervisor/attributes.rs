//! Changes a file's mode, owner, times or length, if the file is writable.

use std::path::PathBuf;

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;

use super::Answer;
use super::call::{Call, Held};
use crate::platform::path_to;
use crate::platform::zones::{Access, Zones};

fn writable(zones: &Zones, held: &Held) -> Result<PathBuf, Errno> {
    if zones.access(&held.path) >= Access::Write { Ok(path_to(&held.file)) } else { Err(Errno::ACCESS) }
}

pub fn set_mode(zones: &Zones, held: &Held, mode: u64) -> Result<Answer, Errno> {
    let path = writable(zones, held)?;
    let mode = Mode::from_raw_mode(mode as u32);
    // A program that ran as its owner would be a way out for whoever started it.
    let mode = if path.is_dir() { mode } else { mode - Mode::SUID - Mode::SGID };
    fs::chmod(path, mode).map(|()| Answer::Done)
}

pub fn set_owner(zones: &Zones, held: &Held, user: u64, group: u64) -> Result<Answer, Errno> {
    let [user, group] = [user, group].map(|id| Some(id as u32).filter(|id| *id != u32::MAX));
    fs::chown(writable(zones, held)?, user.map(Uid::from_raw), group.map(Gid::from_raw)).map(|()| Answer::Done)
}

pub fn set_times(zones: &Zones, held: &Held, call: &Call<'_>, address: u64) -> Result<Answer, Errno> {
    let mut fields = [0, fs::UTIME_NOW, 0, fs::UTIME_NOW].map(i64::to_ne_bytes);
    if address != 0 {
        call.read(address, fields.as_flattened_mut())?;
    }
    let [accessed, accessed_nanos, modified, modified_nanos] = fields.map(i64::from_ne_bytes);
    let times = Timestamps {
        last_access: Timespec { tv_sec: accessed, tv_nsec: accessed_nanos },
        last_modification: Timespec { tv_sec: modified, tv_nsec: modified_nanos },
    };
    fs::utimensat(CWD, writable(zones, held)?, &times, AtFlags::empty()).map(|()| Answer::Done)
}

pub fn set_length(zones: &Zones, held: &Held, length: u64) -> Result<Answer, Errno> {
    let file = fs::open(writable(zones, held)?, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    fs::ftruncate(file, length).map(|()| Answer::Done)
}
