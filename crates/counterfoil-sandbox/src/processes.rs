//! Who descends from whom, according to `/proc`. Where there is none, nobody is found.

use std::fs;

use rustix::process::Pid;

/// A parent or group in an outer namespace has no id here.
pub struct Process {
    pub id: Pid,
    pub parent: Option<Pid>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only the sandbox asks"))]
    pub group: Option<Pid>,
}

pub fn all() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| find(parse_id(entry.file_name().to_str()?)?))
}

/// A thread's id will do.
pub fn find(id: Pid) -> Option<Process> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    // The name before these fields may hold anything, brackets included.
    let mut fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace();
    Some(Process { id, parent: parse_id(fields.nth(1)?), group: parse_id(fields.next()?) })
}

fn parse_id(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|id| *id > 0)?)
}
