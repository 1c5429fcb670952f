//! The operations that a gateway needs of its storage, and how durable each is.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use counterfoil_core::approval::{Answer, Grant, Proposal, Vote};
use counterfoil_core::content::{Blob, ContentId};
use counterfoil_core::digest::Digest;
use counterfoil_core::event::{Action, Erased, Event};
use counterfoil_core::json::Json;
use counterfoil_core::jws;
use counterfoil_core::receipt::{Intent, Payload, Receipt};
use counterfoil_core::run::{Exposure, Run};
use counterfoil_core::terms::{Balance, Charge, Claim, Terms};
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::Connection;
use uuid::Uuid;

use crate::commit::{Committer, Queued};
use crate::database::{Database, Write};
use crate::liveness::Liveness;
use crate::standing::Epoch;
use crate::{
    Claimant, Error, Holding, NewRun, Original, Pending, Result, Settlement, Standing, blobs, claims, ledger,
    originals, proposals, runs, schema,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives the end of this process, but perhaps not a power cut.
    Written,
    /// Survives both.
    Flushed,
}

/// What to do about a log that has entries but no checkpoint file.
#[derive(Clone, Copy, Debug)]
pub enum MissingCheckpoint {
    Refuse,
    Accept,
}

/// Operations that return [`Queued`] share commits. Those that change anything else block until it is flushed.
pub struct Store {
    folder: PathBuf,
    process: String,
    pub(crate) committer: Arc<Committer>,
    writer: Mutex<Option<JoinHandle<()>>>,
    /// Reads never wait for a flush.
    pub(crate) reading: Mutex<Connection>,
    epoch: Epoch,
    standing: Mutex<(u64, Arc<Standing>)>,
}

/// What is written in the same commit as an intent or a receipt.
#[derive(Clone, Default)]
pub struct Belongings {
    pub terms: Option<Arc<Terms>>,
    pub blobs: Arc<[Blob]>,
    pub original: Option<Arc<Original>>,
    pub settlement: Option<Settlement>,
}

/// Who does something, and when. It becomes an event of the log.
pub struct Actor<'a> {
    pub event: Uuid,
    pub time: Timestamp,
    pub agent: &'a str,
}

/// An id that sorts by time, which keeps the store's index compact.
pub fn new_id(now: Timestamp) -> Uuid {
    uuid::Builder::from_unix_timestamp_millis(now.as_millisecond().unsigned_abs(), &rand::random()).into_uuid()
}

impl Actor<'_> {
    fn does(&self, action: Action) -> Event {
        Event { id: self.event, time: self.time, agent: self.agent.into(), action }
    }
}

impl Store {
    /// Opens the store in this folder, making it and its key if need be, and recovers it.
    pub fn open(folder: &Path, if_missing: MissingCheckpoint) -> Result<Self> {
        let committer = Arc::new(Committer::new(Database::open(folder, if_missing)?));
        let process = committer.database.lock().process().into();
        let (reading, epoch, shared) = (schema::connect(folder)?, Epoch::open(folder)?, committer.clone());
        let standing = (epoch.current()?, Arc::new(Standing::read(&reading, folder)?)).into();
        let writer = Some(thread::Builder::new().name("store".into()).spawn(move || shared.run())?).into();
        Ok(Self { folder: folder.into(), reading: reading.into(), process, committer, writer, epoch, standing })
    }

    /// Takes up every event that any process has finished. It is the same `Arc` until there is a new one.
    pub fn standing(&self) -> Result<Arc<Standing>> {
        let (epoch, mut known) = (self.epoch.current()?, self.standing.lock());
        if known.0 != epoch {
            *known = (epoch, Standing::read(&self.reading.lock(), &self.folder)?.into());
        }
        Ok(known.1.clone())
    }

    /// Records that a call is about to be sent, if its terms are met, and spends them. If this process dies
    /// before [`Self::finish_call`], another gives the call a receipt whose outcome is `unknown`.
    pub fn begin_call(
        &self,
        intent: &Intent,
        payload: Payload,
        with: Belongings,
        durability: Durability,
    ) -> Queued<'_> {
        self.committer.enqueue(Write::Intent { id: intent.id, intent: Json::of(intent), payload, with }, durability)
    }

    /// Signs a receipt and appends it to the log, closing its intent in the same commit, which is flushed.
    /// If that intent was written, these terms are given back.
    pub fn finish_call(&self, receipt: &Receipt, payload: Payload, with: Belongings) -> Queued<'_> {
        let standing = self.standing.lock().1.clone();
        let (signed, signer) = (jws::sign(receipt, &standing.key), standing.key.public().key());
        let write = Write::Receipt { id: receipt.intent.id, signed, signer, payload: Some(payload), with };
        self.committer.enqueue(write, Durability::Flushed)
    }

    /// Spends without a call. Any later flush makes it durable.
    pub fn spend(&self, terms: Terms) -> Queued<'_> {
        self.committer.enqueue(Write::Spend(terms), Durability::Written)
    }

    pub fn balance(&self, charge: &Charge, now: Timestamp) -> Result<Balance> {
        Ok(charge.current(ledger::balance(&self.reading.lock(), charge)?, now))
    }

    pub fn claimant(&self, claim: &Claim, now: Timestamp) -> Result<Option<Claimant>> {
        claims::claimant(&self.reading.lock(), claim, now)
    }

    /// Revokes, stops, resumes, closes or withdraws. It holds in every process once this returns.
    pub fn enact(&self, actor: &Actor, action: Action) -> Result<()> {
        self.enact_with(&actor.does(action), |_| Ok(()))
    }

    pub fn rotate_key(&self, actor: &Actor, keeps_tokens: bool) -> Result<()> {
        self.committer.database.lock().rotate(|action| actor.does(action), keeps_tokens)
    }

    /// Logs the erasure, then removes the payloads that it covers from every file of the store.
    /// Returns how many there were.
    pub fn erase(&self, actor: &Actor, erased: Erased) -> Result<u64> {
        self.committer.database.lock().erase(&actor.does(Action::Erase { erased: erased.clone() }), &erased)
    }

    /// Returns the proposal that asks the same if there is one, else this; or none, if its requester has `most` waiting.
    pub fn propose(&self, new: Pending, most: usize) -> Result<Option<Pending>> {
        let database = &mut *self.committer.database.lock();
        let added = database.transact(&database.turn()?, |writing| proposals::add(writing.connection, new, most))?;
        database.flush().map(|()| added)
    }

    /// The oldest first.
    pub fn proposals(&self, now: Timestamp) -> Result<Vec<Pending>> {
        proposals::all(&self.reading.lock(), now)
    }

    pub fn proposal(&self, id: Uuid, now: Timestamp) -> Result<Option<Pending>> {
        proposals::with_id(&self.reading.lock(), id, now)
    }

    pub fn proposal_asking(&self, question: Digest, now: Timestamp) -> Result<Option<Pending>> {
        proposals::asking(&self.reading.lock(), question, now)
    }

    pub fn vote(&self, actor: &Actor, proposal: &Proposal, vote: &Vote) -> Result<()> {
        let action = match vote.answer {
            Answer::Approve => Action::Approve { proposal: proposal.id },
            Answer::Reject => Action::Reject { proposal: proposal.id },
        };
        self.enact_with(&actor.does(action), |connection| proposals::vote(connection, proposal, vote, actor.time))
    }

    pub fn grant(&self, actor: &Actor, grant: &Grant) -> Result<()> {
        let Grant { id, expires, tool, agents, .. } = grant;
        let action = Action::Grant {
            grant: *id,
            to: agents.last().cloned().unwrap_or_default(),
            tool: tool.clone(),
            expires: *expires,
        };
        self.enact_with(&actor.does(action), |connection| {
            connection.execute(
                "INSERT INTO grants VALUES (?, ?, ?)",
                (id.as_bytes(), expires.as_millisecond(), Json::of(grant).text()),
            )?;
            Ok(())
        })
    }

    /// Returns false if another process was quicker. The first flush of a call of the run makes it durable too.
    pub fn add_run(&self, new: &NewRun, durability: Durability) -> Result<bool> {
        let database = &mut *self.committer.database.lock();
        let is_added = database.transact(&database.turn()?, |writing| runs::add(writing.connection, new))?;
        if durability == Durability::Flushed {
            database.flush()?;
        }
        // Other processes remember a run's class until the epoch changes.
        if new.past.is_some() {
            database.epoch.advance()?;
        }
        Ok(is_added)
    }

    pub fn signed_run(&self, id: Uuid) -> Result<Option<String>> {
        runs::signed(&self.reading.lock(), id)
    }

    /// The newest implicit run of this home.
    pub fn latest_run(&self, home: Digest) -> Result<Option<Uuid>> {
        runs::latest(&self.reading.lock(), home)
    }

    /// The newest successor of any run in this line.
    pub fn last_in_line(&self, line: Uuid) -> Result<Uuid> {
        runs::last_in_line(&self.reading.lock(), line)
    }

    /// The newest first.
    pub fn runs(&self, agent: Option<&str>, limit: u32) -> Result<Vec<Uuid>> {
        runs::newest(&self.reading.lock(), agent, limit)
    }

    /// It changes only with [`Self::standing`].
    pub fn exposure(&self, family: Uuid) -> Result<Exposure> {
        runs::exposure(&self.reading.lock(), family)
    }

    pub fn expose(&self, actor: &Actor, run: &Run, exposure: &Exposure) -> Result<()> {
        let action = Action::Expose { run: run.id, class: exposure.class, source: exposure.source.clone() };
        self.enact_with(&actor.does(action), |connection| runs::expose(connection, run.family, exposure))
    }

    /// One that has been damaged is as good as missing.
    pub fn blob(&self, id: ContentId) -> Result<Option<Blob>> {
        Ok(blobs::get(&self.reading.lock(), id)?.filter(|blob| blob.id == id))
    }

    /// Who holds the originals whose digests begin so.
    pub fn holdings(&self, start_of_digest: &[u8], now: Timestamp) -> Result<Vec<Holding>> {
        originals::holdings(&self.reading.lock(), start_of_digest, now)
    }

    /// What other processes know this one by.
    pub fn process(&self) -> &str {
        &self.process
    }

    pub fn is_alive(&self, process: &str) -> bool {
        Liveness::is_alive(&self.folder, process)
    }

    fn enact_with(&self, event: &Event, also: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        let database = &mut *self.committer.database.lock();
        database.enact(&database.turn()?, event, also)
    }

    /// Resolves if a flush fails or the log is found to have been tampered with.
    pub async fn failed(&self) -> Error {
        let mut fatal = self.committer.fatal.subscribe();
        fatal.wait_for(Option::is_some).await.ok().and_then(|error| error.clone()).unwrap_or(Error::Closed)
    }

    /// Commits what is queued and signs a last checkpoint. Later writes fail.
    pub fn close(&self) {
        self.committer.close();
        if let Some(writer) = self.writer.lock().take() {
            let _ = writer.join();
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}
