//! Messages on their way out, bounded by bytes, so that a slow reader slows its writers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::Message;

const CAPACITY: u32 = 1 << 20;

#[derive(Clone)]
pub struct Outbox {
    queue: mpsc::UnboundedSender<(Bytes, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    patience: Option<Arc<Patience>>,
}

struct Patience {
    limit: Duration,
    has_run_out: AtomicBool,
}

pub struct Letters {
    queue: mpsc::UnboundedReceiver<(Bytes, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

impl Outbox {
    /// Writers wait for the reader for as long as it takes.
    pub fn new() -> (Self, Letters) {
        let ((sender, receiver), room) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(CAPACITY as usize)));
        (Self { queue: sender, room: room.clone(), patience: None }, Letters { queue: receiver, room })
    }

    /// For a reader that shares its servers with others: once it has stalled this long,
    /// messages are dropped until it reads again.
    pub fn with_patience(limit: Duration) -> (Self, Letters) {
        let (outbox, letters) = Self::new();
        (Self { patience: Some(Patience { limit, has_run_out: false.into() }.into()), ..outbox }, letters)
    }

    /// False if the message will never be read.
    pub async fn send(&self, message: Message) -> bool {
        let bytes = message.to_bytes();
        drop(message);
        self.send_bytes(bytes).await
    }

    async fn send_bytes(&self, bytes: Bytes) -> bool {
        let room = self.room.clone().acquire_many_owned(bytes.len().try_into().unwrap_or(CAPACITY).min(CAPACITY));
        let room = match &self.patience {
            None => room.await.ok(),
            Some(patience) if patience.has_run_out.load(Ordering::Relaxed) || patience.limit.is_zero() => {
                let room = futures_util::FutureExt::now_or_never(tokio::task::unconstrained(room));
                patience.has_run_out.store(room.is_none(), Ordering::Relaxed);
                room.and_then(Result::ok)
            }
            Some(patience) => {
                let room = tokio::time::timeout(patience.limit, room).await;
                patience.has_run_out.store(room.is_err(), Ordering::Relaxed);
                room.ok().and_then(Result::ok)
            }
        };
        room.is_some_and(|room| self.queue.send((bytes, room)).is_ok())
    }

    pub fn is_closed(&self) -> bool {
        self.room.is_closed()
    }

    /// Lets the reader finish once it has taken what is queued, though other writers remain.
    pub async fn finish(self) {
        self.send_bytes(Bytes::new()).await;
    }

    /// Sends from where nothing can wait, such as `drop`.
    pub fn send_later(&self, message: Message) {
        if let (outbox, Ok(runtime)) = (self.clone(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { outbox.send(message).await });
        }
    }

    /// Waits until the reader has caught up, if it is one that is waited for.
    pub async fn room(&self) {
        if self.patience.is_none() {
            let _ = self.room.acquire().await;
        }
    }
}

impl Letters {
    pub async fn next(&mut self) -> Option<Bytes> {
        self.queue.recv().await.map(|(bytes, _)| bytes).filter(|bytes| !bytes.is_empty())
    }

    /// Passes everything on, until either end has gone.
    pub async fn forward_to(mut self, outbox: &Outbox) {
        while let Some(bytes) = self.next().await
            && outbox.send_bytes(bytes).await
        {}
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}

impl Drop for Letters {
    fn drop(&mut self) {
        self.room.close();
    }
}
