//! The cap on server processes.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Failure;
use super::connection::Connection;
use crate::config::Limits;

#[derive(Default)]
pub struct Capacity(Mutex<Vec<Weak<Connection>>>);

impl Capacity {
    /// Counts a process that is about to start. At the cap, the one that has been idle longest makes
    /// way, unless even that was used so lately that its agent is likely to miss its state.
    pub(super) fn admit(&self, connection: &Arc<Connection>, limits: Limits) -> Result<(), Failure> {
        let mut running = self.0.lock();
        running.retain(|other| {
            other.upgrade().is_some_and(|other| {
                other.is_lingering.load(Ordering::Relaxed)
                    || !other.is_closed() && !other.supervisor.stop.is_cancelled()
            })
        });
        if running.len() >= limits.processes {
            let idle = running
                .iter()
                .filter_map(Weak::upgrade)
                .filter(|it| !it.is_closed())
                .filter_map(|it| Some((it.idle_since()?, it)));
            let oldest =
                idle.min_by_key(|(since, _)| *since).filter(|(since, _)| since.elapsed() > limits.idle_timeout / 30);
            let full = || format!("the gateway is at its limit of {} processes (limits.processes)", limits.processes);
            oldest.ok_or_else(|| Failure::NotSent(full()))?.1.retire();
        }
        running.push(Arc::downgrade(connection));
        Ok(())
    }
}
