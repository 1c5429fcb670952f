//! Answers the system calls that the filter refers to the keeper.
//!
//! A caller can change its memory and descriptors after we have looked at them. So a call is handed
//! back to the kernel only if Landlock will judge it anyway, or if its arguments are plain numbers.
//! Any other is carried out here, on our own copy of what was checked.

mod attributes;
mod call;
mod egress;
mod files;
pub mod legacy;
mod resolver;
mod signals;
mod sockets;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::io::{Errno, retry_on_intr};

use self::call::Call;
use self::egress::Egress;
use super::host_rules;
use super::sys::Listener;
use super::zones::Zones;
use crate::Network;

/// For calls that can take long. A tree that wants more at once is told to try again.
const MOST_THREADS: usize = 256;

enum Answer {
    /// Let the kernel go on with the call.
    Proceed,
    Done,
    Opened {
        file: OwnedFd,
        close_on_exec: bool,
    },
}

pub struct Supervisor {
    listener: Listener,
    zones: Zones,
    /// None where the network is open.
    egress: Option<Egress>,
}

impl Supervisor {
    pub fn new(listener: OwnedFd, zones: Zones, network: &Network, refusals: File) -> Self {
        let egress = host_rules(network).map(|rules| Egress::new(rules.into(), refusals));
        Self { listener: Listener::new(listener), zones, egress }
    }

    pub fn start(self) -> io::Result<()> {
        // Each caller's own mask is applied instead.
        rustix::process::umask(Mode::empty());
        thread::Builder::new().spawn(|| Arc::new(self).serve()).map(drop)
    }

    fn serve(self: Arc<Self>) {
        loop {
            let Ok(notice) = self.listener.receive() else { if self.is_deserted() { return } else { continue } };
            if notice.data.nr != libc::SYS_connect as i32 {
                self.handle(&notice);
            } else if let Err(error) = self.in_background(move |supervisor| supervisor.handle(&notice)) {
                self.listener.answer(notice.id, error.raw_os_error(), 0);
            }
        }
    }

    fn is_deserted(&self) -> bool {
        let mut listener = [PollFd::new(self.listener.descriptor(), PollFlags::IN)];
        retry_on_intr(|| poll(&mut listener, None)).is_err() || listener[0].revents().contains(PollFlags::HUP)
    }

    fn in_background(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) + Send + 'static) -> Result<(), Errno> {
        if Arc::strong_count(self) > MOST_THREADS {
            return Err(Errno::AGAIN);
        }
        let supervisor = self.clone();
        thread::Builder::new().spawn(move || work(&supervisor)).map(drop).map_err(|_| Errno::AGAIN)
    }

    fn handle(self: &Arc<Self>, notice: &libc::seccomp_notif) {
        let (listener, id) = (&self.listener, notice.id);
        let answered = self.decide(&Call::new(listener, notice)).and_then(|answer| {
            match answer {
                Answer::Proceed => listener.answer(id, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
                Answer::Done => listener.answer(id, 0, 0),
                Answer::Opened { file, close_on_exec } => listener.answer_with(id, file.as_fd(), close_on_exec)?,
            }
            Ok(())
        });
        if let Err(error) = answered {
            listener.answer(id, error.raw_os_error(), 0);
        }
    }

    #[expect(non_upper_case_globals, reason = "these are the C library's names")]
    fn decide(self: &Arc<Self>, call: &Call<'_>) -> Result<Answer, Errno> {
        use libc::*;
        let ([a, b, c, d, e, _], zones) = (call.args, &self.zones);
        match call.number {
            SYS_openat => self.open(call, [a, b], c, d),
            SYS_mkdirat => files::make_folder(zones, call, [a, b], c),
            SYS_unlinkat => files::remove(zones, call, [a, b], c),
            SYS_symlinkat => files::make_symlink(zones, call, a, [b, c]),
            SYS_renameat2 => files::rename(zones, call, [a, b], [c, d], e),
            SYS_linkat => files::link(zones, call, [a, b], [c, d], e),

            SYS_fchmod => attributes::set_mode(zones, &call.descriptor(a)?, b),
            SYS_fchmodat => attributes::set_mode(zones, &call.file([a, b], 0)?, c),
            SYS_fchmodat2 => attributes::set_mode(zones, &call.file([a, b], d)?, c),
            SYS_fchown => attributes::set_owner(zones, &call.descriptor(a)?, b, c),
            SYS_fchownat => attributes::set_owner(zones, &call.file([a, b], e)?, c, d),
            SYS_utimensat if b == 0 => attributes::set_times(zones, &call.descriptor(a)?, call, c),
            SYS_utimensat => attributes::set_times(zones, &call.file([a, b], d)?, call, c),
            SYS_truncate => attributes::set_length(zones, &call.file([call::WORKING_FOLDER, a], 0)?, b),

            SYS_connect => self.connect(call, &call.socket(a)?, b, c),
            SYS_listen => self.listen(&call.socket(a)?, b),

            SYS_kill => signals::aim_at_process_or_group(a),
            SYS_setpriority | SYS_ioprio_set => signals::aim_at_process(b),
            SYS_tkill
            | SYS_tgkill
            | SYS_rt_sigqueueinfo
            | SYS_rt_tgsigqueueinfo
            | SYS_prlimit64
            | SYS_sched_setaffinity
            | SYS_sched_setattr
            | SYS_sched_setparam
            | SYS_sched_setscheduler => signals::aim_at_process(a),
            _ => Err(Errno::NOSYS),
        }
    }

    fn open(&self, call: &Call<'_>, [folder, path]: call::At, flags: u64, mode: u64) -> Result<Answer, Errno> {
        let Ok(path) = call.text(path) else { return Ok(Answer::Proceed) };
        match self.egress.as_ref().and_then(|_| resolver::settings(&path)) {
            Some(text) if flags as i32 & libc::O_ACCMODE == libc::O_RDONLY => files::open_text(text, flags),
            _ if self.zones.need_supervisor() => files::open(&self.zones, call, folder, &path, flags, mode),
            _ => Ok(Answer::Proceed),
        }
    }
}
