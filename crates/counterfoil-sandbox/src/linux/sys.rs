//! The calls that have no safe wrapper.

#![allow(unsafe_code, reason = "this is the one place for it, and each use says why it is sound")]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::{fs, io, mem, ptr};

use libc::{c_int, c_long, seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp, sock_filter, sock_fprog};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

fn checked(result: impl Into<c_long>) -> Result<c_long, Errno> {
    match result.into() {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}

/// Less than 1 where there is no Landlock.
pub fn landlock_abi() -> i32 {
    const ASK_FOR_VERSION: c_long = 1;
    // SAFETY: with this flag the kernel reads no memory and makes no descriptor.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0_usize, ASK_FOR_VERSION) as i32 }
}

pub fn unshare(namespaces: UnshareFlags) -> Result<(), Errno> {
    // SAFETY: only unsharing the table of descriptors is unsound, and that is left out.
    unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }
}

fn require_single_thread() -> io::Result<()> {
    match fs::read_dir("/proc/self/task")?.count() {
        1 => Ok(()),
        _ => Err(io::Error::other("a thread was started before `run_if_keeper`")),
    }
}

/// Returns the child's id in the parent, and nothing in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    require_single_thread()?;
    // SAFETY: there is no other thread whose locks the child could inherit.
    Ok(Pid::from_raw(checked(unsafe { libc::fork() })? as i32))
}

/// Runs `prepare` in the child, before its program. If that fails, the child says why and exits.
pub fn spawn_after(
    command: &mut Command,
    prepare: impl FnOnce() -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<Child> {
    require_single_thread()?;
    let mut prepare = Some(prepare);
    let hook = move || {
        if let Some(Err(error)) = prepare.take().map(|prepare| prepare()) {
            let _ = io::Write::write_all(&mut io::stderr(), format!("{error}\n").as_bytes());
            std::process::exit(127);
        }
        Ok(())
    };
    // SAFETY: as for `fork`, so the hook may allocate and take locks.
    unsafe { command.pre_exec(hook) }.spawn()
}

/// Leaves `descriptor` open, under the same number, in the process that `command` starts.
pub fn bequeath(command: &mut Command, descriptor: impl AsFd + Send + Sync + 'static) {
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) };
}

/// Takes up a bequeathed descriptor, and keeps it and any other that was inherited from our children. Call it once.
pub fn inherit_only(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: this only sets a flag on descriptors, and closes none.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })?;
    // SAFETY: the launcher left it open for this, and nothing else in the process knows of it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Lets our children inherit this one all the same.
pub fn pass_on(descriptor: RawFd) -> io::Result<()> {
    // SAFETY: this only clears a flag on a descriptor.
    Ok(checked(unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) }).map(drop)?)
}

fn held_signals() -> libc::sigset_t {
    // SAFETY: a set of signals is plain bits, and these calls write only to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGTERM);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        set
    }
}

/// Makes SIGTERM and SIGCHLD wait, or lets them in again.
pub fn hold_signals(hold: bool) {
    let change = if hold { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK };
    // SAFETY: the set outlives the call, and the old one is not asked for.
    unsafe { libc::pthread_sigmask(change, &held_signals(), ptr::null_mut()) };
}

pub fn next_held_signal() -> c_int {
    // SAFETY: the set outlives the call, and no details are asked for.
    unsafe { libc::sigwaitinfo(&held_signals(), ptr::null_mut()) }
}

/// `address` is a `sockaddr` of any family.
pub fn connect(socket: &OwnedFd, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel copies just the given bytes, whatever their alignment.
    checked(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) }).map(drop)
}

/// Filters this thread and its descendants, and returns the descriptor on which their referred calls arrive.
pub fn install_filter(filter: &[sock_filter]) -> Result<OwnedFd, Errno> {
    let program =
        sock_fprog { len: filter.len().try_into().map_err(|_| Errno::TOOBIG)?, filter: filter.as_ptr().cast_mut() };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel only reads the program, which outlives the call.
        checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
    };
    // Since Linux 5.19 a call that we have begun on can be kept from being interrupted, and so from being made twice.
    let listener = install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
    // SAFETY: the call has just made this descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

/// The supervisor's end of a seccomp filter.
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        const SWITCH_ON_SAME_CPU: c_long = 1;
        // SAFETY: the argument is a number. Kernels before 6.6 refuse it, and are only slower.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SWITCH_ON_SAME_CPU) };
        Self(descriptor)
    }

    pub fn descriptor(&self) -> &OwnedFd {
        &self.0
    }

    pub fn receive(&self) -> Result<seccomp_notif, Errno> {
        // SAFETY: the structure is all integers, and is the one that this request fills in.
        unsafe {
            let mut call: seccomp_notif = mem::zeroed();
            checked(libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)).map(|_| call)
        }
    }

    pub fn is_waiting(&self, id: u64) -> Result<(), Errno> {
        // SAFETY: this request reads one `u64`.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) }).map(drop)
    }

    /// A caller that has gone needs no answer, so this cannot fail.
    pub fn answer(&self, id: u64, error: c_int, flags: u32) {
        let mut answer = seccomp_notif_resp { id, val: 0, error: -error, flags };
        // SAFETY: this request reads that structure.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
    }

    /// Makes the call return a copy of `file`.
    pub fn answer_with(&self, id: u64, file: BorrowedFd<'_>, close_on_exec: bool) -> Result<(), Errno> {
        let answer = seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: this request reads that structure.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &answer) }).map(drop)
    }
}
