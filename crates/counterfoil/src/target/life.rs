//! One life of a server: started, greeted, used and ended.

use std::sync::Arc;

use tokio::time::timeout;

use super::Failure;
use super::connection::Connection;
use super::handshake::{self, Opening};
use super::supervisor::Supervisor;
use crate::code::CodePin;

impl Supervisor {
    /// Starts the server from this code, does some work with it, and ends it. Returns what the work
    /// returns, and what is known of how the server ended. A failure has that in it already.
    pub async fn live<T, Work: Future<Output = Result<T, Failure>>>(
        self: &Arc<Self>,
        code: Option<&CodePin>,
        work: impl Fn(Arc<Connection>) -> Work,
    ) -> Result<(T, String), Failure> {
        let stopped = || Failure::NotSent("it has been stopped".into());
        let plan = self.stop.run_until_cancelled(self.server.plan(code)).await.ok_or_else(stopped)??;
        let mut opening = Opening::first(self);
        loop {
            let (connection, running) = Connection::open(self, &plan)?;
            let life = async {
                self.within_start_timeout(handshake::shake(&connection, opening)).await?;
                plan.check_unchanged(&self.server)?;
                work(connection.clone()).await
            };
            let outcome = self.stop.run_until_cancelled(life).await.unwrap_or_else(|| Err(stopped()));
            let last_words = running.end(&connection).await;
            match outcome {
                Ok(outcome) => return Ok((outcome, last_words)),
                Err(refusal @ Failure::Refused(_)) => return Err(refusal),
                Err(failure) => match opening.after(&failure, &connection) {
                    Some(other) => opening = other,
                    None => {
                        let notes: String =
                            self.server.notes.lock().iter().map(|note| format!("\nNote: {note}")).collect();
                        return Err(Failure::NotSent(format!("{failure}{last_words}{notes}")));
                    }
                },
            }
        }
    }

    pub async fn within_start_timeout<T>(&self, step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let limit = self.server.limits().start_timeout;
        let late = |_| Err(Failure::NotSent(format!("it did not answer within {limit:?} (limits.start_timeout)")));
        timeout(limit, step).await.unwrap_or_else(late)
    }
}
