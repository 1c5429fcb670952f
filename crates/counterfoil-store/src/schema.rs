//! The tables, and the queries that both the writer and readers need.

use std::path::Path;
use std::time::Duration;

use counterfoil_core::digest::Digest;
use counterfoil_core::log::Flaw;
use counterfoil_core::log::merkle::{Frontier, Node};
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use crate::{DATABASE_FILE, Error, Result};

/// The longest that anything waits for a lock that another process holds.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Each entry takes the store from the format of its index to the next.
const MIGRATIONS: &[&str] = &["
    -- Calls that may have been sent, and have no receipt yet.
    CREATE TABLE intents (
        id        BLOB PRIMARY KEY,
        owner     TEXT NOT NULL,  -- names the liveness lock of the process that is making the call
        intent    TEXT NOT NULL,
        salt      BLOB NOT NULL,
        arguments TEXT NOT NULL,
        evidence  TEXT
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE receipts (
        idx       INTEGER PRIMARY KEY,  -- the leaf's place in the tree
        id        BLOB NOT NULL,
        entry     TEXT NOT NULL,        -- the leaf: a JWS, as it was signed
        hashes    BLOB NOT NULL,        -- of the subtrees that this leaf completes, its own first
        salt      BLOB,                 -- null once erased
        arguments TEXT,
        evidence  TEXT
    ) STRICT;
    CREATE INDEX receipts_by_id ON receipts (id);

    -- Every `until` is in milliseconds since 1970.
    CREATE TABLE balances (account BLOB PRIMARY KEY, spent INTEGER NOT NULL, until INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE INDEX balances_by_until ON balances (until);
    -- Proofs, nonces and approvals that have been used.
    CREATE TABLE tickets (id BLOB PRIMARY KEY, until INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE INDEX tickets_by_until ON tickets (until);
    -- Revoked tokens, rotated keys, withdrawn grants, closed runs, and the stop of all calls.
    CREATE TABLE ended (id BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;
    CREATE TABLE grants (id BLOB PRIMARY KEY, until INTEGER NOT NULL, content TEXT NOT NULL) STRICT;
    -- The verifier keys of the log, in order. Empty until the first rotation.
    CREATE TABLE keys (place INTEGER PRIMARY KEY, key TEXT NOT NULL) STRICT;

    -- Named by their SHA-256. Plans, the planner's evidence and what runs are bound to last for good. Originals and
    -- the content of capsules stay while they are used.
    CREATE TABLE blobs (id BLOB PRIMARY KEY, lasts INTEGER NOT NULL, content BLOB NOT NULL) STRICT;
    CREATE VIEW unused_blobs AS SELECT id FROM blobs WHERE NOT lasts
        AND NOT EXISTS (SELECT 1 FROM originals WHERE blob = id)
        AND NOT EXISTS (SELECT 1 FROM enclosures WHERE blob = id);

    -- The whole of results that were cut.
    CREATE TABLE originals (
        start   INTEGER PRIMARY KEY,  -- the bytes of all that were kept before it
        bytes   INTEGER NOT NULL,
        blob    BLOB NOT NULL,
        run     BLOB NOT NULL,
        receipt BLOB NOT NULL,
        budget  INTEGER NOT NULL,
        until   INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX originals_by_blob ON originals (blob);
    CREATE INDEX originals_by_receipt ON originals (receipt);
    CREATE INDEX originals_by_until ON originals (until);
    CREATE TRIGGER last_original_goes AFTER DELETE ON originals
        WHEN EXISTS (SELECT 1 FROM unused_blobs WHERE id = OLD.blob)
        BEGIN DELETE FROM blobs WHERE id = OLD.blob; END;

    -- One row for each time that a capsule was queued.
    CREATE TABLE capsules (
        number    INTEGER PRIMARY KEY,  -- the place in the log of its sending
        id        BLOB NOT NULL,
        chain     BLOB NOT NULL,
        sender    TEXT NOT NULL,
        recipient TEXT NOT NULL,
        sent      INTEGER NOT NULL,
        settled   INTEGER,
        answered  INTEGER NOT NULL,     -- its sender has finished with a reply to it
        ending    TEXT,                 -- its letter, as it was when it was settled
        carried   TEXT,
        delivery  TEXT NOT NULL,
        signed    TEXT NOT NULL,
        whole     TEXT NOT NULL         -- what its recipient is given
    ) STRICT;
    CREATE INDEX capsules_by_id ON capsules (id);
    -- Who may read which content, and at what class.
    CREATE TABLE enclosures (
        blob BLOB, party TEXT, class INTEGER, capsule INTEGER, PRIMARY KEY (blob, party, class, capsule)
    ) STRICT, WITHOUT ROWID;
    -- The capsules that are not settled, apart, so that taking one never meets the rest.
    CREATE TABLE letters (
        capsule   INTEGER PRIMARY KEY,
        recipient TEXT NOT NULL,
        is_ready  INTEGER NOT NULL,
        place     INTEGER NOT NULL,
        due       INTEGER,
        answers   INTEGER,  -- the number of the capsule that it is a reply to
        letter    TEXT NOT NULL
    ) STRICT;
    CREATE INDEX letters_in_turn ON letters (recipient, is_ready, place);
    CREATE INDEX letters_by_due ON letters (due) WHERE due IS NOT NULL;
    CREATE TABLE inboxes (recipient TEXT PRIMARY KEY, held INTEGER NOT NULL) STRICT, WITHOUT ROWID;

    CREATE TABLE runs (
        id     BLOB PRIMARY KEY,
        home   BLOB,           -- for an implicit run, the digest of whose it is
        agent  TEXT,           -- the first of its agents
        line   BLOB NOT NULL,
        signed TEXT NOT NULL
    ) STRICT;
    CREATE INDEX runs_by_home ON runs (home) WHERE home IS NOT NULL;
    CREATE INDEX runs_by_line ON runs (line);
    CREATE INDEX runs_by_agent ON runs (agent);
    CREATE TABLE exposures (family BLOB PRIMARY KEY, exposure TEXT NOT NULL) STRICT, WITHOUT ROWID;
    -- The open calls of runs that may have only so many.
    CREATE TABLE places (call BLOB, run BLOB, PRIMARY KEY (call, run)) STRICT, WITHOUT ROWID;

    -- The calls that were sent with an idempotency key, and their answers.
    CREATE TABLE claims (
        call     BLOB NOT NULL UNIQUE,
        key      BLOB NOT NULL,
        scope    BLOB NOT NULL,  -- empty for none
        until    INTEGER NOT NULL,
        is_error INTEGER,
        answer   TEXT            -- null while it is open, and if it gave none or has been erased
    ) STRICT;
    CREATE INDEX claims_by_key ON claims (key, scope);

    CREATE TABLE proposals (
        id        BLOB PRIMARY KEY,
        question  BLOB NOT NULL,  -- its digest, by which a retry finds it
        requester TEXT NOT NULL,
        until     INTEGER NOT NULL,
        signed    TEXT NOT NULL,
        arguments TEXT NOT NULL
    ) STRICT;
    CREATE INDEX proposals_by_question ON proposals (question);
    CREATE TABLE votes (
        proposal  BLOB NOT NULL REFERENCES proposals ON DELETE CASCADE,
        approver  TEXT NOT NULL,
        approves  INTEGER NOT NULL,
        signature TEXT NOT NULL,
        PRIMARY KEY (proposal, approver)
    ) STRICT;
"];

pub fn connect(folder: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(folder.join(DATABASE_FILE), flags)?;
    connection.busy_timeout(PATIENCE)?;
    // Room for every statement that we have. With the usual 16, a busy store would parse them over and over.
    connection.set_prepared_statement_cache_capacity(128);
    // Writes go to the ends of tables and reads pass through once, so a larger cache would hold nothing that is used again.
    connection.execute_batch("PRAGMA cache_size = -512")?;
    match format(&connection)? {
        newer if newer as usize > MIGRATIONS.len() => Err(Error::Newer(newer)),
        _ => Ok(connection),
    }
}

pub fn migrate(connection: &Connection) -> Result<()> {
    // SQLite syncs around its own checkpoints. Commits are synced by us, when one needs it.
    // A receipt takes a little over a third of a 4 KiB page, which would leave the rest of that third empty.
    connection.execute_batch("PRAGMA page_size = 8192")?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")?;
    for (next, script) in (1..).zip(MIGRATIONS).skip(format(connection)? as usize) {
        connection.execute_batch(&format!("BEGIN IMMEDIATE; {script} PRAGMA user_version = {next}; COMMIT"))?;
    }
    Ok(())
}

fn format(connection: &Connection) -> Result<u32> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

pub fn size(connection: &Connection) -> Result<u64> {
    let mut query = connection.prepare_cached("SELECT coalesce(max(idx) + 1, 0) FROM receipts")?;
    Ok(query.query_one([], |row| row.get(0))?)
}

pub fn stored_hash(connection: &Connection, node: Node) -> Result<Digest> {
    let mut query = connection.prepare_cached("SELECT substr(hashes, ?, 32) FROM receipts WHERE idx = ?")?;
    let hash = query.query_one((node.level * 32 + 1, node.last_leaf()), |row| row.get(0)).optional()?;
    Ok(Digest(hash.ok_or(Flaw::Missing(node.last_leaf()))?))
}

/// Grows a tree to `size` from the stored hashes.
pub fn extend(connection: &Connection, tree: &mut Frontier, size: u64) -> Result<()> {
    tree.extend_to(size, |node| stored_hash(connection, node))
}

/// A write transaction that is rolled back unless it is committed. The library's own parses
/// `BEGIN` and `COMMIT` anew each time, which shows in a call's latency.
pub struct Transaction<'a>(&'a Connection);

impl<'a> Transaction<'a> {
    pub fn begin(connection: &'a Connection) -> Result<Self> {
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        Ok(Self(connection))
    }

    pub fn commit(self) -> Result<()> {
        self.0.prepare_cached("COMMIT")?.execute([])?;
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.0.is_autocommit() {
            let _ = self.0.execute_batch("ROLLBACK");
        }
    }
}
