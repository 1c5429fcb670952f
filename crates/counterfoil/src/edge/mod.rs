//! Where clients connect. An edge only translates; the gateway decides.

mod a2a;
mod channel;
pub mod functions;
pub mod http;
mod methods;
mod notices;
mod session;
pub mod stdio;

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// How long open calls have to finish once we are told to stop.
const STOP_GRACE: Duration = Duration::from_secs(3);

/// Work that goes on though its client hangs up, until the edge stops.
#[derive(Default)]
struct Background {
    tasks: TaskTracker,
    abort: CancellationToken,
}

impl Background {
    fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<Option<T>> {
        self.tasks.spawn(self.abort.clone().run_until_cancelled_owned(Box::pin(work)))
    }

    async fn end(&self) {
        self.abort.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
