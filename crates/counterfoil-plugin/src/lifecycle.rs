//! The states of a plugin's process.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lifecycle {
    Spawned,
    Handshaking,
    Ready,
    Draining,
    Terminated,
}

impl Lifecycle {
    pub fn may_become(self, next: Self) -> bool {
        use Lifecycle::*;
        matches!(
            (self, next),
            (Spawned, Handshaking)
                | (Handshaking, Ready)
                | (Handshaking | Ready, Draining)
                | (Spawned | Handshaking | Ready | Draining, Terminated)
        )
    }
}
