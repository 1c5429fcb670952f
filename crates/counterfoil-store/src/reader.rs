//! Reads the log, and proves and verifies it. A reader never holds up a writer for long.

use std::ops::Range;
use std::path::{Path, PathBuf};

use counterfoil_core::content::{Blob, ContentId};
use counterfoil_core::json::Json;
use counterfoil_core::keys::VerifierKey;
use counterfoil_core::log::{Archive, Audit, Checkpoint, Flaw, Proof, Reasons, merkle};
use counterfoil_core::receipt::{Entry, Payload, Salt};
use rusqlite::{Connection, OptionalExtension};
use uuid::Uuid;

use crate::{Error, Result, Standing, blobs, checkpoint_file, runs, schema};

/// Rows are read a page at a time, so that memory stays flat and the write-ahead log can be reused.
const PAGE: u64 = 512;

pub struct Reader {
    folder: PathBuf,
    connection: Connection,
}

/// An entry and what is stored beside it, none of it verified.
pub struct Row {
    pub index: u64,
    pub signed: String,
    pub payload: Option<Payload>,
    id: Vec<u8>,
    hashes: Vec<u8>,
}

impl Row {
    pub fn entry(&self) -> Result<Entry> {
        Ok(Entry::read_unverified(&self.signed).map_err(|cause| Flaw::BadEntry { index: self.index, cause })?)
    }
}

impl Reader {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.into(), connection: schema::connect(folder)? })
    }

    /// Every key that the log has had. The last is the one in the key file.
    pub fn keys(&self) -> Result<Vec<VerifierKey>> {
        Ok(Standing::read(&self.connection, &self.folder)?.keys)
    }

    pub fn size(&self) -> Result<u64> {
        schema::size(&self.connection)
    }

    pub fn open_calls(&self) -> Result<u64> {
        Ok(self.connection.query_one("SELECT count(*) FROM intents", [], |row| row.get(0))?)
    }

    /// The rows in this range, oldest first; or reversed, newest first.
    pub fn scan(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = Result<Row>> {
        (range.start / PAGE..range.end.div_ceil(PAGE)).flat_map(move |page| {
            match self.rows((page * PAGE).max(range.start)..((page + 1) * PAGE).min(range.end)) {
                Ok(rows) => rows.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        })
    }

    pub(crate) fn rows(&self, range: Range<u64>) -> Result<Vec<Row>> {
        let mut query = self.connection.prepare_cached("SELECT * FROM receipts WHERE idx >= ? AND idx < ?")?;
        let read = |row: &rusqlite::Row| {
            let (index, signed) = (row.get("idx")?, row.get("entry")?);
            Ok(Row { index, signed, payload: payload(row)?, id: row.get("id")?, hashes: row.get("hashes")? })
        };
        query.query_and_then((range.start, range.end), read)?.collect()
    }

    pub fn row(&self, index: u64) -> Result<Option<Row>> {
        if index < self.size()? { Ok(self.rows(index..index + 1)?.pop()) } else { Ok(None) }
    }

    pub fn find(&self, id: Uuid) -> Result<Option<Row>> {
        let query = "SELECT idx FROM receipts WHERE id = ?";
        let index = self.connection.query_row(query, [id.as_bytes()], |row| row.get(0)).optional()?;
        index.map_or(Ok(None), |index| self.row(index))
    }

    /// The latest checkpoint, and its signed note.
    pub fn checkpoint(&self, key: &VerifierKey) -> Result<(Checkpoint, String)> {
        checkpoint_file::read(&self.folder, key)?.ok_or(Error::NoCheckpoint)
    }

    /// A proof against the latest checkpoint, which has been checked.
    pub fn prove(&self, row: &Row, key: &VerifierKey) -> Result<Proof> {
        let (Checkpoint { size, .. }, checkpoint) = self.checkpoint(key)?;
        let path = merkle::inclusion_path(row.index, size, |node| schema::stored_hash(&self.connection, node))?;
        let proof = Proof { entry: row.signed.clone(), index: row.index, path, checkpoint };
        proof.verify(key)?;
        Ok(proof)
    }

    /// Checks every signature, hash, payload, run and plan, and that the log extends its own checkpoint and `since`.
    pub fn verify(&self, keys: &[VerifierKey], since: Option<Checkpoint>) -> Result<Checkpoint> {
        let (own, _) = self.checkpoint(keys.last().ok_or(Flaw::OtherKeys)?)?;
        let mut audit = Audit::new(keys, since.into_iter().chain([own]).collect());
        let mut reasons = Reasons::default();
        // One snapshot, or an erasure meanwhile would look like tampering.
        let _snapshot = self.connection.unchecked_transaction()?;
        for row in self.scan(0..self.size()?) {
            let row = row?;
            if row.index != audit.size() {
                return Err(Flaw::Missing(audit.size()).into());
            }
            let (entry, hashes) = audit.entry(&row.signed)?;
            if row.id != entry.id().as_bytes() || !hashes.iter().flat_map(|hash| &hash.0).eq(&row.hashes) {
                return Err(Flaw::Misplaced(row.index).into());
            }
            audit.payload(&entry, row.payload.as_ref())?;
            if let Entry::Receipt(receipt) = &entry {
                reasons
                    .check(&receipt.intent, keys, self)
                    .map_err(|cause| Flaw::Unexplained { index: row.index, cause })?;
            }
        }
        Ok(audit.finish()?)
    }
}

impl Archive for Reader {
    fn blob(&self, id: ContentId) -> Option<Blob> {
        blobs::get(&self.connection, id).ok()?
    }

    fn signed_run(&self, id: Uuid) -> Option<String> {
        runs::signed(&self.connection, id).ok()?
    }
}

/// A payload that has been damaged is read as well as it can be, and verification says the rest.
pub(crate) fn payload(row: &rusqlite::Row) -> Result<Option<Payload>> {
    let salt = row.get::<_, Option<Vec<u8>>>("salt")?.and_then(|salt| salt.try_into().ok());
    let json = |text: String| Json::parse(text.clone()).unwrap_or_else(|_| text.as_str().into());
    let evidence = row.get::<_, Option<String>>("evidence")?.map(json);
    let payload = |text| Payload { salt: Salt(salt.unwrap_or_default()), arguments: json(text), evidence };
    Ok(row.get::<_, Option<String>>("arguments")?.map(payload))
}
