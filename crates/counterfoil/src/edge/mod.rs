//! Where clients connect. An edge only translates; the gateway decides.

mod channel;
pub mod http;
mod methods;
mod notices;
mod session;
pub mod stdio;

use std::time::Duration;

/// How long open calls have to finish once we are told to stop.
const STOP_GRACE: Duration = Duration::from_secs(3);
