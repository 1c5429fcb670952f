//! Which system calls a tree is refused, and which are referred to the supervisor.

use libc::*;

use super::bpf::Verdict::{Allow, Fail, Refer};
use super::bpf::{Rule, Test, Verdict, has_any, is, masked};
use super::host::Host;
use super::supervisor::legacy;
use super::zones::Zones;
use super::{Plan, has_host_rules, host_rules};

/// The first versions of Landlock that guard these.
const GUARDS_TRUNCATION: i32 = 3;
const GUARDS_SIGNALS: i32 = 6;

/// What `libc` does not define for every architecture.
const FS_IOC_FSSETXATTR: c_int = 0x401c_5820;
const FS_IOC_ENABLE_VERITY: c_int = 0x4080_6685;
const FS_IOC_SET_ENCRYPTION_POLICY: c_int = 0x800c_6613_u32.cast_signed();
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const F_SETOWN_EX: c_int = 15;
const SOCKET_TYPE: c_int = 0xf;

#[derive(Default)]
struct Rules(Vec<Rule>);

pub fn rules(plan: &Plan, zones: &Zones) -> Vec<Rule> {
    let mut rules = Rules::default();
    rules.kernel();
    rules.files(plan, zones);
    rules.sockets(plan);
    rules.processes(&plan.host);
    rules.0
}

impl Rules {
    fn when(&mut self, call: c_long, tests: &[Test], verdict: Verdict) {
        self.0.push(Rule { call, tests: tests.into(), verdict });
    }

    fn all(&mut self, calls: &[c_long], verdict: Verdict) {
        for call in calls.iter().flat_map(|call| legacy::with_older_forms(*call)) {
            self.when(call, &[], verdict);
        }
    }

    /// Most of what is dangerous needs a capability, and the tree has none. This is the rest.
    fn kernel(&mut self) {
        // These take their orders in memory, where a filter cannot look. Callers fall back on older calls.
        self.all(
            &[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_clone3, SYS_openat2],
            Fail(ENOSYS),
        );
        // The user's keyrings.
        self.all(&[SYS_add_key, SYS_keyctl, SYS_request_key], Fail(EPERM));
        // Ways to watch the rest of the machine, or to attack the kernel.
        self.all(&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_syslog, SYS_fanotify_init], Fail(EPERM));
        // A new user namespace comes with capabilities.
        self.when(SYS_clone, &[has_any(0, CLONE_NEWUSER)], Fail(EPERM));
        self.when(SYS_unshare, &[has_any(0, CLONE_NEWUSER)], Fail(EPERM));
        self.all(&[SYS_setns], Fail(EPERM));
        // If its keeper died, a tree could otherwise become its own supervisor.
        self.when(SYS_seccomp, &[has_any(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int)], Fail(EPERM));
        // Typing into a terminal.
        for request in [TIOCSTI, TIOCLINUX] {
            self.when(SYS_ioctl, &[is(1, request as c_int)], Fail(EPERM));
        }
    }

    fn files(&mut self, plan: &Plan, zones: &Zones) {
        // Landlock does not guard a file's attributes.
        self.all(&[SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_fchown, SYS_fchownat, SYS_utimensat], Refer);
        self.all(legacy::UNSUPPORTED, Fail(ENOSYS));
        self.all(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr], Fail(EOPNOTSUPP));
        self.all(&[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr], Fail(EOPNOTSUPP));
        for request in [FS_IOC_SETFLAGS as c_int, FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY, FS_IOC_SET_ENCRYPTION_POLICY]
        {
            self.when(SYS_ioctl, &[is(1, request)], Fail(EOPNOTSUPP));
        }
        // Its first versions guard no truncation, and allow no move between folders.
        self.all(&[SYS_truncate, SYS_renameat2, SYS_linkat], Refer);
        if plan.host.landlock_abi < GUARDS_TRUNCATION {
            for (call, flags) in legacy::OPEN.iter().map(|open| (*open, 1)).chain([(SYS_openat, 2)]) {
                for not_writing in [O_RDONLY, O_WRONLY | O_RDWR] {
                    self.when(call, &[masked(flags, O_TRUNC | O_WRONLY | O_RDWR, O_TRUNC | not_writing)], Fail(EACCES));
                }
            }
        }
        if zones.need_supervisor() || has_host_rules(&plan.sandbox.network) {
            self.all(&[SYS_openat, SYS_mkdirat, SYS_unlinkat, SYS_symlinkat], Refer);
        }
    }

    fn sockets(&mut self, plan: &Plan) {
        let is_open = host_rules(&plan.sandbox.network).is_none();
        let is_supervised = plan.host.lends_sockets;
        // A datagram socket, even one of a pair, can send to any address without connecting.
        for kind in [SOCK_STREAM, SOCK_SEQPACKET] {
            let tests = [is(0, AF_UNIX), masked(1, SOCKET_TYPE, kind)];
            self.when(SYS_socketpair, &tests, Allow);
            if is_supervised {
                self.when(SYS_socket, &tests, Allow);
            }
        }
        for family in [AF_INET, AF_INET6] {
            if is_open {
                self.when(SYS_socket, &[is(0, family)], Allow);
            } else if is_supervised {
                for tcp in [0, IPPROTO_TCP] {
                    self.when(SYS_socket, &[is(0, family), masked(1, SOCKET_TYPE, SOCK_STREAM), is(2, tcp)], Allow);
                }
            }
        }
        // Runtimes list the network interfaces, and some fail if they cannot.
        self.when(SYS_socket, &[is(0, AF_NETLINK), is(2, NETLINK_ROUTE)], Allow);
        self.all(&[SYS_socket, SYS_socketpair], Fail(EACCES));
        if is_supervised {
            self.all(&[SYS_connect, SYS_listen], Refer);
        }
        if !is_open {
            // TCP Fast Open connects without `connect`, and a source route leads elsewhere first.
            for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
                self.when(call, &[has_any(flags, MSG_FASTOPEN)], Fail(EOPNOTSUPP));
            }
            for (level, option) in [(SOL_IP, IP_OPTIONS), (SOL_IPV6, IPV6_RTHDR), (SOL_IPV6, IPV6_2292PKTOPTIONS)] {
                self.when(SYS_setsockopt, &[is(1, level), is(2, option)], Fail(EPERM));
            }
        }
    }

    /// Landlock keeps a tree from tracing other processes or reading their memory and environment.
    fn processes(&mut self, host: &Host) {
        for call in
            [SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setattr, SYS_sched_setparam, SYS_sched_setscheduler]
        {
            self.when(call, &[has_any(0, !0)], Refer);
        }
        // The first argument says whether the second is a process, a group or a user.
        for (call, one_process) in [(SYS_setpriority, 0), (SYS_ioprio_set, 1)] {
            self.when(call, &[is(0, one_process)], Refer);
            self.when(call, &[], Fail(EPERM));
        }
        if host.has_namespaces {
            return;
        }
        self.all(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl], Fail(EPERM));
        self.all(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink], Fail(EPERM));
        if host.landlock_abi < GUARDS_SIGNALS {
            self.all(&[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo], Refer);
            self.all(&[SYS_pidfd_open, SYS_pidfd_send_signal], Fail(ENOSYS));
            // A descriptor can be made to signal its "owner".
            for (call, request) in
                [(SYS_fcntl, F_SETOWN), (SYS_fcntl, F_SETOWN_EX), (SYS_ioctl, FIOSETOWN), (SYS_ioctl, SIOCSPGRP)]
            {
                self.when(call, &[is(1, request)], Fail(EPERM));
            }
        }
    }
}
