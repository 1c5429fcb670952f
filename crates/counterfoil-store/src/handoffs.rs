//! The store's operations on capsules and inboxes.

use std::sync::{Arc, OnceLock};

use counterfoil_core::content::ContentId;
use counterfoil_core::plan::Class;
use jiff::Timestamp;

use crate::database::Write;
use crate::{Done, Durability, Error, Filed, Order, Posting, Result, Store, capsules, inbox};

impl Store {
    /// It shares commits with calls. `is_alone` is as for [`crate::Queued::wait`].
    pub async fn order(
        &self,
        agent: &str,
        order: Order,
        now: Timestamp,
        durability: Durability,
        is_alone: bool,
    ) -> Result<Done> {
        let done = Arc::new(OnceLock::new());
        let write = Write::Order { agent: agent.into(), order, now, done: done.clone() };
        self.committer.enqueue(write, durability).wait(is_alone).await?;
        done.get().cloned().ok_or(Error::Closed)
    }

    /// Whether an order to take could come to anything. It costs no commit.
    pub fn may_have_work(&self, recipient: &str, reply_to: Option<ContentId>, now: Timestamp) -> Result<bool> {
        let connection = self.reading.lock();
        Ok(inbox::is_any_due(&connection, now)? || inbox::next(&connection, recipient, reply_to)?.is_some())
    }

    /// Whether it is new, and there is room, at this moment.
    pub fn would_queue(&self, posting: &Posting) -> Result<bool> {
        inbox::would_queue(&self.reading.lock(), posting)
    }

    /// The capsules that are not settled, in turn, of one inbox or of all.
    pub fn letters(&self, recipient: Option<&str>) -> Result<Vec<Filed>> {
        inbox::letters(&self.reading.lock(), recipient)
    }

    /// Each time that this capsule was queued, the newest first.
    pub fn capsules(&self, id: ContentId) -> Result<Vec<Filed>> {
        capsules::with_id(&self.reading.lock(), id)
    }

    /// Content whose digest begins so, with its size and class, if this agent is a party to a capsule that has it.
    pub fn enclosure(&self, start_of_digest: &[u8], party: &str) -> Result<Option<(ContentId, u64, Class)>> {
        capsules::enclosure(&self.reading.lock(), start_of_digest, party)
    }
}
