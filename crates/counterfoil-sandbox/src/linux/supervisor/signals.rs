//! Keeps signals, and changes to limits and priorities, within the tree.

use std::iter;

use rustix::io::Errno;
use rustix::process::{Pid, getpid};

use super::Answer;
use crate::processes::{self, Process};

/// Zero is the caller, and the kernel rejects less.
pub fn aim_at_process(id: u64) -> Result<Answer, Errno> {
    Pid::from_raw((id as i32).max(0)).map_or(Ok(Answer::Proceed), |id| aim_at(processes::find(id)))
}

/// A group lies within one session, and no session has members both in and out of the tree.
pub fn aim_at_process_or_group(id: u64) -> Result<Answer, Errno> {
    match id as i32 {
        0.. => aim_at_process(id),
        -1 => Err(Errno::PERM),
        negated => aim_at(processes::all().find(|member| member.group.is_some_and(|id| -id.as_raw_pid() == negated))),
    }
}

/// The keeper adopts orphans, so nothing leaves its line of descent.
fn aim_at(process: Option<Process>) -> Result<Answer, Errno> {
    let mut ancestors = iter::successors(process.ok_or(Errno::SRCH)?.parent, |id| processes::find(*id)?.parent);
    if ancestors.any(|id| id == getpid()) { Ok(Answer::Proceed) } else { Err(Errno::PERM) }
}
