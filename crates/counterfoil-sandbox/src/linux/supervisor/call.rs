//! A waiting system call, and what its arguments refer to.

use std::ffi::{CStr, OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, open, openat2, readlink, readlinkat, statat};
use rustix::io::{Errno, pread, read};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::legacy;
use crate::platform::path_to;
use crate::platform::sys::Listener;
use crate::platform::zones::MOST_LINKS;

pub const WORKING_FOLDER: u64 = libc::AT_FDCWD as u64;

/// The two arguments that name a file: a folder's descriptor, and the address of a path from there.
pub type At = [u64; 2];

pub struct Call<'a> {
    pub number: libc::c_long,
    pub args: [u64; 6],
    listener: &'a Listener,
    id: u64,
    thread: u32,
}

/// A file that we hold, and where it really is.
pub struct Held {
    pub file: OwnedFd,
    pub path: PathBuf,
}

/// A name, which may not be in use yet, in a folder that we hold.
pub struct Entry {
    pub folder: OwnedFd,
    pub name: OsString,
    pub path: PathBuf,
    pub kind: Option<FileType>,
}

impl<'a> Call<'a> {
    pub fn new(listener: &'a Listener, notice: &libc::seccomp_notif) -> Self {
        let (number, args) = legacy::modernize(notice.data.nr.into(), notice.data.args);
        Self { number, args, listener, id: notice.id, thread: notice.pid }
    }

    /// The caller still waiting afterwards shows that its id had not passed to another process.
    fn open_own(&self, name: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
        let file = open(format!("/proc/{}/{name}", self.thread), flags | OFlags::CLOEXEC, Mode::empty())?;
        self.listener.is_waiting(self.id).map(|()| file)
    }

    fn read_some(&self, address: u64, bytes: &mut [u8]) -> Result<usize, Errno> {
        pread(self.open_own("mem", OFlags::RDONLY)?, bytes, address).map_err(|_| Errno::FAULT)
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        if self.read_some(address, bytes)? == bytes.len() { Ok(()) } else { Err(Errno::FAULT) }
    }

    pub fn text(&self, address: u64) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        let length = self.read_some(address, &mut bytes)?;
        bytes.truncate(length);
        Ok(CStr::from_bytes_until_nul(&bytes).map_err(|_| Errno::NAMETOOLONG)?.to_bytes().into())
    }

    fn status(&self, field: &str, radix: u32) -> Result<u32, Errno> {
        let mut start = [0; 512];
        read(self.open_own("status", OFlags::RDONLY)?, &mut start)?;
        let text = String::from_utf8_lossy(&start);
        let value = text.lines().find_map(|line| line.strip_prefix(field));
        value.and_then(|value| u32::from_str_radix(value.trim(), radix).ok()).ok_or(Errno::SRCH)
    }

    /// The permissions that a new file gets when the caller asks for `mode`.
    pub fn masked(&self, mode: u64) -> Result<Mode, Errno> {
        Ok(Mode::from_raw_mode(mode as u32 & 0o1777 & !self.status("Umask:", 8)?))
    }

    /// The very socket that the caller has, not a new one like it.
    pub fn socket(&self, descriptor: u64) -> Result<OwnedFd, Errno> {
        let process = Pid::from_raw(self.status("Tgid:", 10)?.cast_signed()).ok_or(Errno::SRCH)?;
        let process = pidfd_open(process, PidfdFlags::empty())?;
        self.listener.is_waiting(self.id)?;
        pidfd_getfd(process, descriptor as i32, PidfdGetfdFlags::empty())
    }

    fn reopen(&self, descriptor: u64) -> Result<OwnedFd, Errno> {
        let name = if descriptor as i32 == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{}", descriptor as i32) };
        self.open_own(&name, OFlags::PATH).map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error })
    }

    pub fn descriptor(&self, descriptor: u64) -> Result<Held, Errno> {
        Held::new(self.reopen(descriptor)?)
    }

    /// `flags` are those of an `*at` call.
    pub fn file(&self, [folder, path]: At, flags: u64) -> Result<Held, Errno> {
        self.file_named(folder, &self.text(path)?, AtFlags::from_bits_retain(flags as u32))
    }

    pub fn file_named(&self, folder: u64, path: &[u8], flags: AtFlags) -> Result<Held, Errno> {
        // This is how C libraries change a file that they hold, and here "self" would be the keeper.
        let held = path.strip_prefix(b"/proc/self/fd/").and_then(|number| str::from_utf8(number).ok()?.parse().ok());
        if let Some(descriptor) = held.or((path.is_empty() && flags.contains(AtFlags::EMPTY_PATH)).then_some(folder)) {
            return self.descriptor(descriptor);
        }
        let last = if flags.contains(AtFlags::SYMLINK_NOFOLLOW) { OFlags::NOFOLLOW } else { OFlags::empty() };
        Held::new(find(self.start_of(folder, path)?.as_ref(), path, last)?)
    }

    pub fn entry(&self, [folder, path]: At) -> Result<Entry, Errno> {
        self.entry_named(folder, &self.text(path)?, false)
    }

    /// Links in `/proc` fail, as in [`find`].
    pub fn entry_named(&self, folder: u64, path: &[u8], follow: bool) -> Result<Entry, Errno> {
        let mut entry = Entry::new(self.start_of(folder, path)?.as_ref(), path)?;
        for _ in 0..MOST_LINKS {
            if !follow || entry.kind != Some(FileType::Symlink) {
                let is_folder_or_free = entry.kind.is_none_or(FileType::is_dir);
                return if path.ends_with(b"/") && !is_folder_or_free { Err(Errno::NOTDIR) } else { Ok(entry) };
            }
            if entry.path.starts_with("/proc") {
                break;
            }
            entry = Entry::new(Some(&entry.folder), readlinkat(&entry.folder, &entry.name, [])?.as_bytes())?;
        }
        Err(Errno::LOOP)
    }

    fn start_of(&self, folder: u64, path: &[u8]) -> Result<Option<OwnedFd>, Errno> {
        (!path.starts_with(b"/")).then(|| self.reopen(folder)).transpose()
    }
}

impl Held {
    fn new(file: OwnedFd) -> Result<Self, Errno> {
        Ok(Self { path: OsString::from_vec(readlink(path_to(&file), [])?.into_bytes()).into(), file })
    }
}

impl Entry {
    fn new(start: Option<&OwnedFd>, path: &[u8]) -> Result<Self, Errno> {
        let whole = Path::new(OsStr::from_bytes(path));
        let ends_in_dot = path.rsplit(|byte| *byte == b'/').find(|name| !name.is_empty()) == Some(b".");
        let (folder, name) = match (whole.parent(), whole.file_name()) {
            (Some(folder), Some(name)) if !ends_in_dot => (Path::new(".").join(folder), name),
            _ => (whole.into(), ".".as_ref()),
        };
        let Held { file: folder, path } = Held::new(find(start, folder.as_os_str().as_bytes(), OFlags::DIRECTORY)?)?;
        let kind =
            statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok().map(|stat| FileType::from_raw_mode(stat.st_mode));
        Ok(Self { folder, path: path.join(name), name: name.into(), kind })
    }
}

/// The links in `/proc` are not followed: they would lead wherever the keeper can go.
fn find(start: Option<&OwnedFd>, path: &[u8], flags: OFlags) -> Result<OwnedFd, Errno> {
    let start = start.map_or(rustix::fs::CWD, AsFd::as_fd);
    openat2(start, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
}
