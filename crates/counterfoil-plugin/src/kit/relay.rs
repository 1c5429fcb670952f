//! Lets the thread that reads a call run it too, as handing it to another costs more than most tools do.
//! Only if it stays away for long does another thread take over the reading.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(2);

pub struct Relay {
    is_attended: AtomicBool,
    departures: AtomicU64,
    is_dozing: AtomicBool,
    watcher: Thread,
}

impl Relay {
    /// Call this on the thread that will watch. The first reader is yet to be started.
    pub fn new() -> Self {
        Self { is_attended: false.into(), departures: 0.into(), is_dozing: false.into(), watcher: thread::current() }
    }

    /// Does some work away from the socket. Returns whether this thread is still its reader.
    pub fn step_away(&self, work: impl FnOnce()) -> bool {
        self.departures.fetch_add(1, SeqCst);
        self.is_attended.store(false, SeqCst);
        if self.is_dozing.swap(false, SeqCst) {
            self.watcher.unpark();
        }
        work();
        !self.is_attended.swap(true, SeqCst)
    }

    /// Returns true as soon as a new reader must be started, or false at `until`.
    pub fn watch(&self, until: Instant) -> bool {
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            let before = self.departures.load(SeqCst);
            thread::sleep(PATIENCE.min(left));
            if self.departures.load(SeqCst) != before {
                continue;
            }
            self.is_dozing.store(true, SeqCst);
            if !self.is_attended.swap(true, SeqCst) {
                return true;
            }
            thread::park_timeout(until.saturating_duration_since(Instant::now()));
        }
        false
    }
}
