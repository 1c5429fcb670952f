//! One process's connection for writing. Everything here blocks.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use counterfoil_core::json::Json;
use counterfoil_core::jws::{self, Envelope};
use counterfoil_core::keys::{PublicKey, SigningKey};
use counterfoil_core::log::merkle::Frontier;
use counterfoil_core::log::{Checkpoint, Flaw};
use counterfoil_core::receipt::{Intent, Outcome, Payload, Receipt};
use counterfoil_core::rules::Decision;
use counterfoil_core::terms::{Terms, Unmet};
use jiff::Timestamp;
use rusqlite::Connection;
use uuid::Uuid;

use crate::inbox::{Clerk, Done, Order};
use crate::liveness::Liveness;
use crate::schema::{self, PATIENCE, Transaction};
use crate::standing::{self, Epoch};
use crate::{
    Belongings, DATABASE_FILE, Error, KEY_FILE, MissingCheckpoint, Result, blobs, checkpoint_file, claims, key_file,
    ledger, originals, reader,
};

pub enum Write {
    /// Written only if its terms are met. It replaces an intent with the same id.
    Intent {
        id: Uuid,
        intent: Json,
        payload: Payload,
        with: Belongings,
    },
    /// Appends to the log, and closes the intent with this id if there is one. Only then are the terms given back.
    Receipt {
        id: Uuid,
        signed: String,
        signer: PublicKey,
        payload: Option<Payload>,
        with: Belongings,
    },
    Spend(Terms),
    /// What comes of it is to be believed only once it is committed.
    Order {
        agent: String,
        order: Order,
        now: Timestamp,
        done: Arc<OnceLock<Done>>,
    },
}

pub struct Database {
    pub folder: PathBuf,
    pub key: SigningKey,
    pub connection: Connection,
    pub epoch: Epoch,
    /// Writers queue on this, as SQLite's own busy handler sleeps for milliseconds at a time.
    lock: Arc<File>,
    wal: File,
    /// The log as this process last saw it. It only grows, so we never append to a rolled-back log.
    tree: Frontier,
    liveness: Liveness,
    /// After a failed flush the kernel may have dropped the data, and a second would not say so.
    failure: Option<Error>,
    has_unsigned_entries: bool,
}

/// An open transaction, with the log and the key as they are in it.
pub struct Writing<'a> {
    pub connection: &'a Connection,
    pub key: &'a SigningKey,
    tree: Frontier,
    owner: &'a str,
}

impl Writing<'_> {
    pub fn size(&self) -> u64 {
        self.tree.size()
    }
}

/// Proof that this process is the only writer.
pub struct Turn(Arc<File>);

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Turn {
    fn try_take(lock: &Arc<File>) -> Result<Option<Self>> {
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self(lock.clone()))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Polls, because a wait in the kernel cannot be given up, and a stopped neighbour must not hang us.
    fn take(lock: &Arc<File>) -> Result<Self> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            if let Some(turn) = Self::try_take(lock)? {
                return Ok(turn);
            }
            std::thread::sleep((start.elapsed() / 8).min(Duration::from_millis(5)));
        }
        Err(Error::Busy)
    }
}

pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

impl Database {
    pub fn open(folder: &Path, if_missing: MissingCheckpoint) -> Result<Self> {
        let lock = Arc::new(private_file().open(folder.join("store.lock"))?);
        let turn = Turn::take(&lock)?;
        if !folder.join(DATABASE_FILE).try_exists()? {
            key_file::read_or_create(&folder.join(KEY_FILE))?;
            // Only a new file is opened here: closing an old one would drop SQLite's locks on it.
            private_file().create_new(true).open(folder.join(DATABASE_FILE))?;
        }
        let connection = schema::connect(folder)?;
        schema::migrate(&connection)?;
        let is_empty = schema::size(&connection)? == 0;
        let mut database = Self {
            wal: File::open(folder.join(format!("{DATABASE_FILE}-wal")))?,
            key: key_file::current(folder, standing::rotated_keys(&connection)?.last())?,
            liveness: Liveness::claim(folder)?,
            epoch: Epoch::open(folder)?,
            folder: folder.into(),
            tree: Frontier::default(),
            failure: None,
            has_unsigned_entries: false,
            connection,
            lock,
        };
        database.checkpoint(&turn, if is_empty { MissingCheckpoint::Accept } else { if_missing })?;
        File::open(folder)?.sync_all()?;
        database.recover(&turn)?;
        Ok(database)
    }

    pub fn turn(&self) -> Result<Turn> {
        Turn::take(&self.lock)
    }

    pub fn try_turn(&self) -> Option<Turn> {
        Turn::try_take(&self.lock).ok().flatten()
    }

    pub fn process(&self) -> &str {
        self.liveness.name()
    }

    pub fn size(&self) -> u64 {
        self.tree.size()
    }

    /// Returns for each write the term that kept it out, if any.
    pub fn write<'a>(
        &mut self,
        turn: &Turn,
        writes: impl IntoIterator<Item = &'a Write>,
    ) -> Result<Vec<Option<Unmet>>> {
        self.transact(turn, |writing| writes.into_iter().map(|write| apply(writing, write)).collect())
    }

    /// Commits all of the work or none. It survives a crash of the process, but until
    /// [`Self::flush`] not one of the machine.
    pub fn transact<T>(&mut self, _: &Turn, work: impl FnOnce(&mut Writing) -> Result<T>) -> Result<T> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let transaction = Transaction::begin(&self.connection)?;
        let (mut tree, size) = (self.tree.clone(), schema::size(&self.connection)?);
        if size < tree.size() {
            return Err(Flaw::Cut { found: size, signed: tree.size() }.into());
        }
        // Another process's entries may include a rotation.
        if size > tree.size() {
            follow_rotation(&mut self.key, &self.connection, &self.folder)?;
        }
        schema::extend(&self.connection, &mut tree, size)?;
        let mut writing = Writing { connection: &self.connection, key: &self.key, owner: self.liveness.name(), tree };
        let outcome = work(&mut writing)?;
        transaction.commit()?;
        self.has_unsigned_entries |= writing.tree.size() > size;
        self.tree = writing.tree;
        Ok(outcome)
    }

    /// Makes every commit so far durable, other processes' too. It needs no turn: SQLite syncs
    /// the database before it reuses any part of the write-ahead log.
    pub fn flush(&mut self) -> Result<()> {
        if self.failure.is_none() {
            self.failure = self.wal.sync_data().err().map(|error| Error::Flush(error.into()));
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn has_receipt(&self, id: Uuid) -> Result<bool> {
        Ok(self.connection.prepare_cached("SELECT 1 FROM receipts WHERE id = ?")?.exists([id.as_bytes()])?)
    }

    pub fn has_unsigned_entries(&self) -> bool {
        self.has_unsigned_entries
    }

    /// Checks the log against the checkpoint file, and signs one over all that has been added.
    pub fn checkpoint(&mut self, _: &Turn, if_missing: MissingCheckpoint) -> Result<()> {
        follow_rotation(&mut self.key, &self.connection, &self.folder)?;
        let (size, mut tree, key) = (schema::size(&self.connection)?, Frontier::default(), self.key.public());
        // Until a rotation is finished, the key file has the old key, which may have signed the checkpoint.
        let filed = key_file::read(&self.folder.join(KEY_FILE))?.for_log(key.name());
        let is_rotating = filed.public() != key;
        let read = |key| checkpoint_file::read(&self.folder, key);
        let previous = read(key).or_else(|_| read(filed.public()))?.map(|(previous, _)| previous);
        match (previous, if_missing) {
            (Some(previous), _) => {
                schema::extend(&self.connection, &mut tree, previous.size.min(size))?;
                previous.check(&tree).map_err(|flaw| Error::Contradicted(flaw.into()))?;
            }
            (None, MissingCheckpoint::Accept) => {}
            (None, MissingCheckpoint::Refuse) => return Err(Error::NoCheckpoint),
        }
        schema::extend(&self.connection, &mut tree, size)?;
        let latest = Checkpoint::of(&tree);
        if previous != Some(latest) {
            // A signature over entries that a power cut could still take would fork the log.
            self.flush()?;
            checkpoint_file::write(&self.folder, &latest.sign(&self.key))?;
        }
        self.has_unsigned_entries = false;
        if is_rotating { self.retire_old_key() } else { Ok(()) }
    }

    /// Gives a receipt to every call that a dead process left open. What such a call spent stays spent.
    pub fn recover(&mut self, turn: &Turn) -> Result<()> {
        let alive = self.liveness.survey()?;
        self.transact(turn, |writing| {
            ledger::forget_lapsed(writing.connection, Timestamp::now())?;
            let mut query = writing.connection.prepare_cached("SELECT * FROM intents")?;
            let read = |row: &rusqlite::Row| Ok((row.get("owner")?, row.get("intent")?, reader::payload(row)?));
            let open: Vec<(String, String, _)> = query.query_and_then([], read)?.collect::<Result<_>>()?;
            for (_, intent, payload) in open.into_iter().filter(|(owner, ..)| !alive.contains(owner)) {
                let intent: Intent = serde_json::from_str(&intent).or(Err(Flaw::Malformed("intent")))?;
                let may_have_run = intent.decision == Decision::Allow && intent.grounds.repeats.is_none();
                let outcome = if may_have_run { Outcome::Unknown } else { Outcome::NotRun };
                let receipt = Receipt::unanswered(intent, outcome);
                let (id, signed, signer) =
                    (receipt.intent.id, jws::sign(&receipt, writing.key), writing.key.public().key());
                apply(writing, &Write::Receipt { id, signed, signer, payload, with: Belongings::default() })?;
                ledger::give_up_places(writing.connection, id)?;
            }
            Clerk { writing, agent: "", now: Timestamp::now() }.carry_out(&Order::Sweep).map(drop)
        })?;
        if self.has_unsigned_entries { self.checkpoint(turn, MissingCheckpoint::Refuse) } else { Ok(()) }
    }
}

pub fn follow_rotation(key: &mut SigningKey, connection: &Connection, folder: &Path) -> Result<()> {
    if let Some(named) = standing::rotated_keys(connection)?.last().filter(|named| *named != key.public()) {
        *key = key_file::current(folder, Some(named))?;
    }
    Ok(())
}

fn apply(writing: &mut Writing, write: &Write) -> Result<Option<Unmet>> {
    let connection = writing.connection;
    match write {
        Write::Spend(terms) => return ledger::spend(connection, terms, Uuid::nil()),
        Write::Order { agent, order, now, done } => {
            drop(done.set(Clerk { writing, agent, now: *now }.carry_out(order)?))
        }
        Write::Intent { id, intent, payload, with } => {
            if let Some(unmet) =
                with.terms.as_ref().map(|terms| ledger::spend(connection, terms, *id)).transpose()?.flatten()
            {
                return Ok(Some(unmet));
            }
            blobs::put(connection, &with.blobs)?;
            let evidence = payload.evidence.as_ref().map(Json::text);
            let row =
                (id.as_bytes(), writing.owner, intent.text(), &payload.salt.0, payload.arguments.text(), evidence);
            connection.prepare_cached("INSERT OR REPLACE INTO intents VALUES (?, ?, ?, ?, ?, ?)")?.execute(row)?;
        }
        Write::Receipt { id, signed, signer, payload, with } => {
            // The key may have been rotated since the receipt was signed.
            let outdated = (*signer != writing.key.public().key()).then(|| Envelope::open(signed).ok()).flatten();
            let again = outdated.map(|envelope| envelope.sign_again(envelope.kind(), writing.key));
            append(writing, *id, again.as_ref().unwrap_or(signed), payload.as_ref())?;
            let was_open =
                connection.prepare_cached("DELETE FROM intents WHERE id = ?")?.execute([id.as_bytes()])? == 1;
            if let Some(terms) = with.terms.as_ref().filter(|_| was_open) {
                ledger::refund(connection, terms)?;
                ledger::give_up_places(connection, *id)?;
            }
            with.settlement.iter().try_for_each(|settlement| claims::settle(connection, *id, settlement))?;
            with.original.iter().try_for_each(|original| originals::keep(connection, *id, original))?;
            blobs::put(connection, &with.blobs)?;
        }
    }
    Ok(None)
}

pub fn append(writing: &mut Writing, id: Uuid, signed: &str, payload: Option<&Payload>) -> Result<()> {
    let index = writing.tree.size();
    let hashes: Vec<u8> = writing.tree.push(signed.as_bytes()).into_iter().flat_map(|hash| hash.0).collect();
    let (salt, arguments) = payload.map(|kept| (&kept.salt.0, kept.arguments.text())).unzip();
    let evidence = payload.and_then(|kept| kept.evidence.as_ref()).map(Json::text);
    let row = (index, id.as_bytes(), signed, hashes, salt, arguments, evidence);
    writing.connection.prepare_cached("INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?)")?.execute(row)?;
    Ok(())
}
