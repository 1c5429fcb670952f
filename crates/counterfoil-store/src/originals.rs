//! The whole of results that were cut, for as long as they are young and there is room.

use counterfoil_core::content::{Blob, ContentId};
use counterfoil_core::digest::Digest;
use counterfoil_core::max_tokens::MaxTokens;
use jiff::Timestamp;
use rusqlite::Connection;
use uuid::Uuid;

use crate::{Result, blobs};

#[derive(Clone)]
pub struct Original {
    pub blob: Blob,
    pub run: Uuid,
    pub budget: MaxTokens,
    pub until: Timestamp,
    /// The most bytes that all originals may take. The newest stays even if it is larger.
    pub room: u64,
}

/// A run's claim on an original.
pub struct Holding {
    pub blob: ContentId,
    pub run: Uuid,
    pub budget: MaxTokens,
}

pub fn keep(
    connection: &Connection,
    receipt: Uuid,
    Original { blob, run, budget, until, room }: &Original,
) -> Result<()> {
    let next = "SELECT coalesce((SELECT start + bytes FROM originals ORDER BY start DESC LIMIT 1), 0)";
    let (start, bytes) =
        (connection.prepare_cached(next)?.query_one([], |row| row.get::<_, u64>(0))?, blob.bytes.len() as u64);
    let oldest_kept = (start + bytes).saturating_sub(*room).min(start);
    let row = (start, bytes, blob.id.0.0, run.as_bytes(), receipt.as_bytes(), budget.get(), until.as_millisecond());
    connection.prepare_cached("INSERT INTO originals VALUES (?, ?, ?, ?, ?, ?, ?)")?.execute(row)?;
    connection.prepare_cached("DELETE FROM originals WHERE start < ?")?.execute([oldest_kept])?;
    blobs::lend(connection, blob)
}

/// For each run, its newest on an original whose digest begins so.
pub fn holdings(connection: &Connection, start_of_digest: &[u8], now: Timestamp) -> Result<Vec<Holding>> {
    let mut query = connection.prepare_cached(
        "SELECT blob, run, budget, max(start) AS newest FROM originals
         WHERE blob BETWEEN ? AND ? AND until > ? GROUP BY run ORDER BY newest DESC",
    )?;
    let bounds = (start_of_digest, [start_of_digest, &[0xff; 32]].concat(), now.as_millisecond());
    let read = |row: &rusqlite::Row| {
        let budget = row.get::<_, u32>(2)?.try_into().unwrap_or(MaxTokens::LEAST);
        Ok(Holding { blob: ContentId(Digest(row.get(0)?)), run: Uuid::from_bytes(row.get(1)?), budget })
    };
    Ok(query.query_map(bounds, read)?.collect::<rusqlite::Result<_>>()?)
}

pub fn erase(connection: &Connection, receipt: Uuid) -> Result<()> {
    connection.prepare_cached("DELETE FROM originals WHERE receipt = ?")?.execute([receipt.as_bytes()])?;
    Ok(())
}
