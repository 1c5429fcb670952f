//! Group commit: whatever queued during one flush shares the next, and nothing waits on a timer.

use std::time::{Duration, Instant};

use counterfoil_core::terms::Unmet;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::database::{Database, Turn, Write};
use crate::{Durability, Error, MissingCheckpoint, Result};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
const RECOVERY_INTERVAL: Duration = Duration::from_secs(10);

/// How many receipts are kept for another try while the store cannot be written.
const MAX_UNWRITTEN: usize = 10_000;

struct Job {
    write: Write,
    durability: Durability,
    waiter: Waiter,
}

struct Waiter {
    done: oneshot::Sender<Result<()>>,
    runtime: Option<Handle>,
    unmet: Option<Unmet>,
}

#[derive(Default)]
struct Queue {
    jobs: Vec<Job>,
    /// Receipts whose commit failed. Their callers were told so, but the log should still have them.
    unwritten: Vec<Write>,
    is_closed: bool,
}

pub struct Committer {
    queue: Mutex<Queue>,
    wake: Condvar,
    pub database: Mutex<Database>,
    /// Set once the store can no longer be trusted with anything.
    pub fatal: watch::Sender<Option<Error>>,
}

/// A queued write. It is committed whether or not anyone waits for it.
pub struct Queued<'a> {
    done: oneshot::Receiver<Result<()>>,
    /// The first write of a batch sees to it that the batch is committed.
    leader: Option<WakeOnDrop<'a>>,
}

struct WakeOnDrop<'a>(&'a Committer);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        if !self.0.queue.lock().jobs.is_empty() {
            self.0.wake.notify_one();
        }
    }
}

impl Queued<'_> {
    /// `is_alone` says that no other call is open, so that blocking this thread would delay nobody.
    pub async fn wait(self, is_alone: bool) -> Result<()> {
        if let Some(leader) = self.leader {
            if is_alone {
                // Going to the writer's thread and back costs as much as a fast flush.
                leader.0.commit_here();
            } else {
                // Lets calls that are ready to run join the batch.
                tokio::task::yield_now().await;
            }
        }
        self.done.await.unwrap_or(Err(Error::Closed))
    }
}

impl Committer {
    pub fn new(database: Database) -> Self {
        Self {
            queue: Mutex::default(),
            wake: Condvar::new(),
            database: database.into(),
            fatal: watch::Sender::new(None),
        }
    }

    pub fn enqueue(&self, write: Write, durability: Durability) -> Queued<'_> {
        let (sender, done) = oneshot::channel();
        let mut queue = self.queue.lock();
        let leader = queue.jobs.is_empty().then(|| WakeOnDrop(self));
        if !queue.is_closed {
            queue.jobs.push(Job {
                write,
                durability,
                waiter: Waiter { done: sender, runtime: Handle::try_current().ok(), unmet: None },
            });
        }
        drop(queue);
        Queued { done, leader }
    }

    pub fn close(&self) {
        self.queue.lock().is_closed = true;
        self.wake.notify_one();
    }

    /// The writer's thread. It ends when the queue is closed and empty.
    pub fn run(&self) {
        let (mut next_checkpoint, mut next_recovery) = (Instant::now(), Instant::now() + RECOVERY_INTERVAL);
        loop {
            let mut queue = self.queue.lock();
            self.wake.wait_while_until(&mut queue, |queue| queue.jobs.is_empty() && !queue.is_closed, next_checkpoint);
            let (has_jobs, is_closed) = (!queue.jobs.is_empty(), queue.is_closed);
            drop(queue);

            let mut database = self.database.lock();
            if has_jobs {
                let turn = database.turn();
                self.commit(&mut database, turn);
            }
            let now = Instant::now();
            if is_closed || now >= next_checkpoint {
                next_checkpoint = now + CHECKPOINT_INTERVAL;
                self.write_unwritten(&mut database);
                if database.has_unsigned_entries() {
                    self.maintain(&mut database, |database, turn| database.checkpoint(turn, MissingCheckpoint::Refuse));
                }
            }
            if is_closed {
                return;
            }
            if now >= next_recovery {
                next_recovery = now + RECOVERY_INTERVAL;
                self.maintain(&mut database, Database::recover);
            }
        }
    }

    fn commit_here(&self) {
        if let Some(mut database) = self.database.try_lock()
            && let Some(turn) = database.try_turn()
        {
            self.commit(&mut database, Ok(turn));
        }
    }

    fn commit(&self, database: &mut Database, turn: Result<Turn>) {
        let mut jobs = std::mem::take(&mut self.queue.lock().jobs);
        let written = turn.and_then(|turn| database.write(&turn, jobs.iter().map(|job| &job.write)));
        let mut outcome =
            written.map(|unmet| jobs.iter_mut().zip(unmet).for_each(|(job, unmet)| job.waiter.unmet = unmet));
        let done = jobs.extract_if(.., |job| job.durability == Durability::Written || job.waiter.unmet.is_some());
        acknowledge(done.map(|job| job.waiter).collect(), &outcome);
        if !jobs.is_empty() {
            outcome = outcome.and_then(|()| database.flush());
        }
        let (waiters, writes): (_, Vec<_>) = jobs.into_iter().map(|job| (job.waiter, job.write)).unzip();
        acknowledge(waiters, &outcome);
        if outcome.is_err() {
            self.keep_unwritten(writes.into_iter().filter(|write| matches!(write, Write::Receipt { .. })));
        }
        self.note_if_fatal(&outcome);
    }

    fn keep_unwritten(&self, writes: impl IntoIterator<Item = Write>) {
        let unwritten = &mut self.queue.lock().unwritten;
        unwritten.extend(writes.into_iter().take(MAX_UNWRITTEN.saturating_sub(unwritten.len())));
    }

    fn write_unwritten(&self, database: &mut Database) {
        let mut writes = std::mem::take(&mut self.queue.lock().unwritten);
        if !writes.is_empty()
            && let Some(turn) = database.try_turn()
        {
            // A commit may have been reported as failed, and have been made all the same.
            writes.retain(
                |write| matches!(write, Write::Receipt { id, .. } if !database.has_receipt(*id).unwrap_or_default()),
            );
            if database.write(&turn, &writes).is_ok() {
                return;
            }
        }
        self.keep_unwritten(writes);
    }

    fn maintain(&self, database: &mut Database, chore: impl FnOnce(&mut Database, &Turn) -> Result<()>) {
        let outcome = database.turn().and_then(|turn| chore(database, &turn));
        if let Err(error) = &outcome {
            tracing::warn!("{error}");
        }
        self.note_if_fatal(&outcome);
    }

    fn note_if_fatal(&self, outcome: &Result<()>) {
        if let Err(error @ (Error::Flush(_) | Error::Flawed(_) | Error::Contradicted(_) | Error::NoCheckpoint)) =
            outcome
        {
            self.fatal.send_replace(Some(error.clone()));
        }
    }
}

/// Waking a task from another thread costs a system call, so a batch is woken from its own runtime.
fn acknowledge(waiters: Vec<Waiter>, outcome: &Result<()>) {
    let id = |waiter: &Waiter| waiter.runtime.as_ref().map(Handle::id);
    let shared =
        waiters.first().filter(|first| waiters.len() > 1 && waiters.iter().all(|other| id(other) == id(first)));
    let (runtime, outcome) = (shared.and_then(|waiter| waiter.runtime.clone()), outcome.clone());
    let wake = move || {
        for Waiter { done, unmet, .. } in waiters {
            let _ = done.send(unmet.map_or(outcome.clone(), |unmet| Err(unmet.into())));
        }
    };
    match runtime {
        Some(runtime) => drop(runtime.spawn(async { wake() })),
        None => wake(),
    }
}
