//! Opens, makes, moves and removes files that the zones allow and Landlock's rules cannot.
//!
//! Whatever is not plainly allowed goes back to the kernel, which has the right error for it.

use rustix::fs::{self, AtFlags, FileType, MemfdFlags, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, pwrite};

use super::Answer;
use super::call::{At, Call, Entry};
use crate::platform::zones::{Access, Zones, is_kernel};

pub fn open(zones: &Zones, call: &Call<'_>, folder: u64, path: &[u8], flags: u64, mode: u64) -> Result<Answer, Errno> {
    let flags = OFlags::from_bits_retain(flags as u32);
    let follow = !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
    let Ok(entry) = call.entry_named(folder, path, follow) else { return Ok(Answer::Proceed) };
    let changes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC | OFlags::CREATE);
    let needed = if changes { Access::Write } else { Access::Read };
    let is_ordinary = |kind: FileType| kind.is_file() || kind.is_dir();
    let is_ours = zones.of(&entry.path).is_some_and(|zone| zone.is_supervised && zone.access >= needed)
        && entry.kind.map_or_else(|| zones.may_replace(&entry.path) && !path.ends_with(b"/"), is_ordinary);
    if !is_ours || flags.contains(OFlags::PATH) || is_kernel(&entry.path) {
        return Ok(Answer::Proceed);
    }
    let makes = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
    let mode = if makes { call.masked(mode)? } else { Mode::empty() };
    // The name may lead to a symlink or a pipe by now.
    let careful = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = fs::openat(&entry.folder, &entry.name, flags | careful, mode)?;
    fs::fcntl_setfl(&file, flags)?;
    Ok(Answer::Opened { file, close_on_exec: flags.contains(OFlags::CLOEXEC) })
}

/// Answers an `open` with a file that holds `text`.
pub fn open_text(text: &str, flags: u64) -> Result<Answer, Errno> {
    let file = fs::memfd_create("settings", MemfdFlags::CLOEXEC)?;
    pwrite(&file, text.as_bytes(), 0)?;
    Ok(Answer::Opened { file, close_on_exec: flags as i32 & libc::O_CLOEXEC != 0 })
}

fn replaceable(zones: &Zones, call: &Call<'_>, at: At) -> Option<Entry> {
    call.entry(at).ok().filter(|entry| zones.may_replace(&entry.path))
}

pub fn make_folder(zones: &Zones, call: &Call<'_>, at: At, mode: u64) -> Result<Answer, Errno> {
    let Some(new) = replaceable(zones, call, at) else { return Ok(Answer::Proceed) };
    fs::mkdirat(new.folder, new.name, call.masked(mode)?).map(|()| Answer::Done)
}

pub fn make_symlink(zones: &Zones, call: &Call<'_>, target: u64, at: At) -> Result<Answer, Errno> {
    let Some(new) = replaceable(zones, call, at) else { return Ok(Answer::Proceed) };
    fs::symlinkat(call.text(target)?, new.folder, new.name).map(|()| Answer::Done)
}

pub fn remove(zones: &Zones, call: &Call<'_>, at: At, flags: u64) -> Result<Answer, Errno> {
    let Some(old) = replaceable(zones, call, at) else { return Ok(Answer::Proceed) };
    fs::unlinkat(old.folder, old.name, AtFlags::from_bits_retain(flags as u32)).map(|()| Answer::Done)
}

pub fn rename(zones: &Zones, call: &Call<'_>, from: At, to: At, flags: u64) -> Result<Answer, Errno> {
    let (Some(old), Some(new)) = (replaceable(zones, call, from), replaceable(zones, call, to)) else {
        return Ok(Answer::Proceed);
    };
    let flags = RenameFlags::from_bits_retain(flags as u32);
    refuse_adoption(zones, &old, &new)?;
    if flags.contains(RenameFlags::EXCHANGE) {
        refuse_adoption(zones, &new, &old)?;
    }
    fs::renameat_with(old.folder, old.name, new.folder, new.name, flags).map(|()| Answer::Done)
}

pub fn link(zones: &Zones, call: &Call<'_>, [folder, path]: At, to: At, flags: u64) -> Result<Answer, Errno> {
    let follow = flags as i32 & libc::AT_SYMLINK_FOLLOW != 0;
    let old = call.text(path).and_then(|path| call.entry_named(folder, &path, follow));
    let (Some(old), Some(new)) = (old.ok().filter(|old| zones.may_replace(&old.path)), replaceable(zones, call, to))
    else {
        return Ok(Answer::Proceed);
    };
    refuse_adoption(zones, &old, &new)?;
    fs::linkat(old.folder, old.name, new.folder, new.name, AtFlags::empty()).map(|()| Answer::Done)
}

/// A socket of the user's would count as the tree's own once in a private folder.
/// The error is that of a move between file systems, on which programs copy instead.
fn refuse_adoption(zones: &Zones, old: &Entry, new: &Entry) -> Result<(), Errno> {
    if zones.access(&old.path) < zones.access(&new.path) { Err(Errno::XDEV) } else { Ok(()) }
}
