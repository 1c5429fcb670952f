//! Appends an event to the log, with its effect in the same commit.

use std::fs::{self, File};

use counterfoil_core::event::{Action, Erased, Event};
use counterfoil_core::jws;
use counterfoil_core::receipt::Entry;
use counterfoil_core::terms::ALL_CALLS;
use jiff::Timestamp;
use rusqlite::Connection;
use uuid::Uuid;

use crate::database::{Database, Turn, append, follow_rotation};
use crate::{Error, KEY_FILE, MissingCheckpoint, Reader, Result, capsules, claims, key_file, originals, standing};

impl Database {
    /// `also` is for what the event does not say itself.
    pub fn enact(&mut self, turn: &Turn, event: &Event, also: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        self.transact(turn, |writing| {
            also(writing.connection)?;
            let signed = jws::sign(event, writing.key);
            take_effect(writing.connection, &event.action)?;
            append(writing, event.id, &signed, None)
        })?;
        follow_rotation(&mut self.key, &self.connection, &self.folder)?;
        self.flush()?;
        self.epoch.advance()?;
        self.checkpoint(turn, MissingCheckpoint::Refuse)
    }

    /// The old key signs the new one into the log, and is then destroyed.
    pub fn rotate(&mut self, event: impl FnOnce(Action) -> Event, keeps_tokens: bool) -> Result<()> {
        let turn = self.turn()?;
        self.checkpoint(&turn, MissingCheckpoint::Refuse)?;
        let (old, path) = (self.key.public().clone(), key_file::next_path(&self.folder));
        // One that is left over was never named by the log.
        let key = key_file::read_or_create(&path)?.for_log(old.name()).public().clone();
        self.enact(&turn, &event(Action::Rotate { key, keeps_tokens }), |connection| {
            connection.execute("INSERT OR IGNORE INTO keys VALUES (0, ?)", [old.to_string()])?;
            let mut retired = standing::rotated_keys(connection)?.into_iter().filter(|_| !keeps_tokens);
            retired.try_for_each(|key| end(connection, key.key().issuer_id()))
        })
    }

    /// The last step of a rotation, once the checkpoint is the new key's.
    pub fn retire_old_key(&self) -> Result<()> {
        fs::rename(key_file::next_path(&self.folder), self.folder.join(KEY_FILE))?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }

    /// Returns how many payloads were removed.
    pub fn erase(&mut self, event: &Event, erased: &Erased) -> Result<u64> {
        const BATCH: u64 = 2000;
        // The record comes first, so that a crash leaves payloads that may go, never a gap with no cause.
        let turn = self.turn()?;
        self.enact(&turn, event, |_| Ok(()))?;
        let end = self.size();
        drop(turn);

        let (reader, mut count) = (Reader::open(&self.folder)?, 0);
        for start in (0..end).step_by(BATCH as usize) {
            let rows = reader.rows(start..end.min(start + BATCH))?;
            let turn = self.turn()?;
            self.transact(&turn, |writing| {
                for row in rows.iter().filter(|row| row.payload.is_some()) {
                    let Ok(Entry::Receipt(receipt)) = row.entry() else { continue };
                    if erased.covers(receipt.intent.id, receipt.intent.time) {
                        let blank = "UPDATE receipts SET salt = NULL, arguments = NULL, evidence = NULL WHERE idx = ?";
                        count += writing.connection.prepare_cached(blank)?.execute([row.index])? as u64;
                        originals::erase(writing.connection, receipt.intent.id)?;
                        claims::erase(writing.connection, receipt.intent.id)?;
                        let proposal = receipt.intent.grounds.proposal.map(Uuid::into_bytes);
                        writing.connection.prepare_cached("DELETE FROM proposals WHERE id = ?")?.execute([proposal])?;
                    }
                }
                Ok(())
            })?;
        }
        let turn = self.turn()?;
        match *erased {
            Erased::All => self.transact(&turn, |writing| capsules::erase(writing.connection, Timestamp::MAX))?,
            Erased::Before(time) => self.transact(&turn, |writing| capsules::erase(writing.connection, time))?,
            Erased::Receipt(_) => {}
        }
        // Old copies linger in free pages and in the write-ahead log until both are rewritten.
        self.connection.execute_batch("VACUUM")?;
        let is_blocked = self.connection.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if is_blocked { Err(Error::Busy) } else { Ok(count) }
    }
}

fn take_effect(connection: &Connection, action: &Action) -> Result<()> {
    match action {
        Action::Revoke { token: id } | Action::Close { run: id } => end(connection, *id)?,
        Action::Stop => end(connection, ALL_CALLS)?,
        Action::Resume => drop(connection.execute("DELETE FROM ended WHERE id = ?", [ALL_CALLS.as_bytes()])?),
        Action::Rotate { key, .. } => drop(connection.execute("INSERT INTO keys (key) VALUES (?)", [key.to_string()])?),
        Action::Withdraw { grant } => {
            connection.execute("DELETE FROM grants WHERE id = ?", [grant.as_bytes()])?;
            end(connection, *grant)?;
        }
        Action::Erase { .. }
        | Action::Approve { .. }
        | Action::Reject { .. }
        | Action::Grant { .. }
        | Action::Expose { .. }
        | Action::Handoff { .. } => {}
    }
    Ok(())
}

fn end(connection: &Connection, id: Uuid) -> Result<()> {
    connection.execute("INSERT OR IGNORE INTO ended VALUES (?)", [id.as_bytes()])?;
    Ok(())
}
