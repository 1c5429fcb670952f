//! The supervisor's clock is `CLOCK_MONOTONIC`, which its plugins share.

use rustix::time::{ClockId, clock_gettime};

/// In milliseconds, and never zero.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    (time.tv_sec.unsigned_abs() * 1000 + time.tv_nsec.unsigned_abs() / 1_000_000).max(1)
}

pub fn after(milliseconds: u64) -> u64 {
    now().saturating_add(milliseconds)
}
