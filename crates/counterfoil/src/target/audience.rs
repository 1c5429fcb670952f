//! The clients that hear what a server says outside any call.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::mcp::Client;

#[derive(Default)]
pub struct Audience(Mutex<Vec<Weak<dyn Client>>>);

impl Audience {
    /// The client stays for as long as its owner keeps it.
    pub fn join(&self, client: &Arc<dyn Client>) {
        let mut members = self.0.lock();
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(client));
    }

    /// The newest last.
    pub fn members(&self) -> Vec<Arc<dyn Client>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
