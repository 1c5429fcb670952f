//! The older forms of calls, which x86-64 keeps beside the `*at` forms that replaced them.

use libc::*;

#[cfg(target_arch = "x86_64")]
use super::call::WORKING_FOLDER as HERE;

cfg_select! {
    target_arch = "x86_64" => {
        pub const OPEN: &[c_long] = &[SYS_open];
        /// C libraries have long used `utimensat` for all of these.
        pub const UNSUPPORTED: &[c_long] = &[SYS_utime, SYS_utimes, SYS_futimesat];
        #[rustfmt::skip]
        const OLDER: &[c_long] = &[
            SYS_open, SYS_creat, SYS_mkdir, SYS_unlink, SYS_rmdir, SYS_symlink, SYS_rename, SYS_renameat, SYS_link,
            SYS_chmod, SYS_chown, SYS_lchown,
        ];
    }
    _ => {
        pub const OPEN: &[c_long] = &[];
        pub const UNSUPPORTED: &[c_long] = &[];
        #[expect(non_upper_case_globals, reason = "`libc` lacks it for some targets")]
        const SYS_renameat: c_long = 38;
        const OLDER: &[c_long] = &[SYS_renameat];
    }
}

pub fn with_older_forms(call: c_long) -> impl Iterator<Item = c_long> {
    OLDER.iter().copied().filter(move |older| modernize(*older, [0; 6]).0 == call).chain([call])
}

#[expect(non_upper_case_globals, reason = "these are the C library's names")]
pub fn modernize(call: c_long, args: [u64; 6]) -> (c_long, [u64; 6]) {
    let [a, b, c, d, ..] = args;
    match call {
        SYS_renameat => (SYS_renameat2, [a, b, c, d, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        _ => match call {
            SYS_open => (SYS_openat, [HERE, a, b, c, 0, 0]),
            SYS_creat => (SYS_openat, [HERE, a, (O_CREAT | O_WRONLY | O_TRUNC) as u64, b, 0, 0]),
            SYS_mkdir => (SYS_mkdirat, [HERE, a, b, 0, 0, 0]),
            SYS_unlink => (SYS_unlinkat, [HERE, a, 0, 0, 0, 0]),
            SYS_rmdir => (SYS_unlinkat, [HERE, a, AT_REMOVEDIR as u64, 0, 0, 0]),
            SYS_symlink => (SYS_symlinkat, [a, HERE, b, 0, 0, 0]),
            SYS_rename => (SYS_renameat2, [HERE, a, HERE, b, 0, 0]),
            SYS_link => (SYS_linkat, [HERE, a, HERE, b, 0, 0]),
            SYS_chmod => (SYS_fchmodat, [HERE, a, b, 0, 0, 0]),
            SYS_chown => (SYS_fchownat, [HERE, a, b, c, 0, 0]),
            SYS_lchown => (SYS_fchownat, [HERE, a, b, c, AT_SYMLINK_NOFOLLOW as u64, 0]),
            _ => (call, args),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => (call, args),
    }
}
