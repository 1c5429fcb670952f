//! One process's connection for writing. Everything here blocks.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use counterfoil_core::json::Json;
use counterfoil_core::jws;
use counterfoil_core::keys::SigningKey;
use counterfoil_core::log::merkle::Frontier;
use counterfoil_core::log::{Checkpoint, Flaw};
use counterfoil_core::receipt::{Erasure, Outcome, Payload, Receipt};
use rusqlite::Connection;
use uuid::Uuid;

use crate::liveness::Liveness;
use crate::schema::{self, PATIENCE, Transaction};
use crate::{DATABASE_FILE, Error, MissingCheckpoint, Reader, Result, checkpoint_file, reader};

pub enum Write {
    Intent {
        id: Uuid,
        intent: Json,
        payload: Payload,
    },
    /// Appends to the log, and closes the intent with this id if there is one.
    Entry {
        id: Uuid,
        signed: String,
        payload: Option<Payload>,
    },
}

pub struct Database {
    folder: PathBuf,
    key: Arc<SigningKey>,
    connection: Connection,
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
    pub fn open(folder: &Path, key: Arc<SigningKey>, if_missing: MissingCheckpoint) -> Result<Self> {
        let lock = Arc::new(private_file().open(folder.join("store.lock"))?);
        let turn = Turn::take(&lock)?;
        // Only a new file is opened here: closing an old one would drop SQLite's locks on it.
        match private_file().create_new(true).open(folder.join(DATABASE_FILE)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let connection = schema::connect(folder)?;
        schema::migrate(&connection)?;
        let is_empty = schema::size(&connection)? == 0;
        let mut database = Self {
            wal: File::open(folder.join(format!("{DATABASE_FILE}-wal")))?,
            liveness: Liveness::claim(folder)?,
            folder: folder.into(),
            tree: Frontier::default(),
            failure: None,
            has_unsigned_entries: false,
            key,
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

    /// Commits all of the writes or none. They survive a crash of the process, but until
    /// [`Self::flush`] not one of the machine.
    pub fn write<'a>(&mut self, _: &Turn, writes: impl IntoIterator<Item = &'a Write>) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let transaction = Transaction::begin(&self.connection)?;
        let (mut tree, size) = (self.tree.clone(), schema::size(&self.connection)?);
        if size < tree.size() {
            return Err(Flaw::Cut { found: size, signed: tree.size() }.into());
        }
        schema::extend(&self.connection, &mut tree, size)?;
        for write in writes {
            apply(&self.connection, write, self.liveness.name(), &mut tree)?;
        }
        transaction.commit()?;
        self.has_unsigned_entries |= tree.size() > size;
        self.tree = tree;
        Ok(())
    }

    /// Makes every commit so far durable, other processes' too. It needs no turn: SQLite syncs
    /// the database before it reuses any part of the write-ahead log.
    pub fn flush(&mut self) -> Result<()> {
        if self.failure.is_none() {
            self.failure = self.wal.sync_data().err().map(|error| Error::Flush(error.into()));
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn has_entry(&self, (Write::Entry { id, .. } | Write::Intent { id, .. }): &Write) -> Result<bool> {
        Ok(self.connection.prepare_cached("SELECT 1 FROM receipts WHERE id = ?")?.exists([id.as_bytes()])?)
    }

    pub fn has_unsigned_entries(&self) -> bool {
        self.has_unsigned_entries
    }

    /// Checks the log against the checkpoint file, and signs one over all that has been added.
    pub fn checkpoint(&mut self, _: &Turn, if_missing: MissingCheckpoint) -> Result<()> {
        let (size, mut tree) = (schema::size(&self.connection)?, Frontier::default());
        let previous = checkpoint_file::read(&self.folder, self.key.public())?.map(|(previous, _)| previous);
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
        Ok(())
    }

    /// Gives a receipt to every call that a dead process left open.
    pub fn recover(&mut self, turn: &Turn) -> Result<()> {
        let (alive, mut orphans) = (self.liveness.survey()?, Vec::new());
        let mut query = self.connection.prepare_cached("SELECT owner, intent, salt, arguments FROM intents")?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            if !alive.contains(&row.get::<_, String>(0)?) {
                let intent = serde_json::from_str(&row.get::<_, String>(1)?).or(Err(Flaw::Malformed("intent")))?;
                let receipt = Receipt { intent, outcome: Outcome::Unknown, result: None, duration_us: None };
                let signed = jws::sign(&receipt, &self.key);
                orphans.push(Write::Entry { id: receipt.intent.id, signed, payload: reader::payload(row)? });
            }
        }
        drop(rows);
        drop(query);
        if orphans.is_empty() {
            return Ok(());
        }
        self.write(turn, &orphans)?;
        self.checkpoint(turn, MissingCheckpoint::Refuse)
    }

    /// Returns how many payloads were removed.
    pub fn erase(&mut self, erasure: &Erasure) -> Result<u64> {
        const BATCH: u64 = 2000;
        // The record comes first, so that a crash leaves payloads that may go, never a gap with no cause.
        let turn = self.turn()?;
        let record = Write::Entry { id: erasure.id, signed: jws::sign(erasure, &self.key), payload: None };
        self.write(&turn, [&record])?;
        self.checkpoint(&turn, MissingCheckpoint::Refuse)?;
        drop(turn);

        let (reader, end, mut erased) = (Reader::open(&self.folder)?, self.tree.size(), 0);
        for start in (0..end).step_by(BATCH as usize) {
            let rows = reader.rows(start..end.min(start + BATCH))?;
            let covered: Vec<_> = rows.iter().filter(|row| row.is_covered_by(&erasure.erased)).collect();
            let _turn = self.turn()?;
            let transaction = Transaction::begin(&self.connection)?;
            for row in covered {
                let blank = "UPDATE receipts SET salt = NULL, arguments = NULL WHERE idx = ?";
                erased += self.connection.prepare_cached(blank)?.execute([row.index])? as u64;
            }
            transaction.commit()?;
        }
        // Old copies linger in free pages and in the write-ahead log until both are rewritten.
        let _turn = self.turn()?;
        self.connection.execute_batch("VACUUM")?;
        let is_blocked = self.connection.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if is_blocked { Err(Error::Busy) } else { Ok(erased) }
    }
}

fn apply(connection: &Connection, write: &Write, owner: &str, tree: &mut Frontier) -> Result<()> {
    match write {
        Write::Intent { id, intent, payload } => {
            let row = (id.as_bytes(), owner, intent.text(), &payload.salt.0, payload.arguments.text());
            connection.prepare_cached("INSERT INTO intents VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
        }
        Write::Entry { id, signed, payload } => {
            let index = tree.size();
            let hashes: Vec<u8> = tree.push(signed.as_bytes()).into_iter().flat_map(|hash| hash.0).collect();
            let (salt, arguments) = payload.as_ref().map(|kept| (&kept.salt.0, kept.arguments.text())).unzip();
            let row = (index, id.as_bytes(), signed, hashes, salt, arguments);
            connection.prepare_cached("INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?)")?.execute(row)?;
            connection.prepare_cached("DELETE FROM intents WHERE id = ?")?.execute([id.as_bytes()])?;
        }
    }
    Ok(())
}
