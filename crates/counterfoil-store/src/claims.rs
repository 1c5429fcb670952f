//! Idempotency keys: which call has each, and what it answered.

use counterfoil_core::json::Json;
use counterfoil_core::terms::Claim;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};
use uuid::Uuid;

use crate::Result;

/// What becomes of a call's claim when it ends.
#[derive(Clone)]
pub enum Settlement {
    /// Nothing was sent, so the key is free again.
    Release,
    /// With a result, or an error, if it has one that is worth keeping.
    Keep { answer: Option<std::result::Result<Json, Json>>, now: Timestamp },
}

/// The call that has a key.
pub struct Claimant {
    pub call: Uuid,
    pub is_open: bool,
    pub answer: Option<std::result::Result<Json, Json>>,
}

pub fn claimant(connection: &Connection, claim: &Claim, now: Timestamp) -> Result<Option<Claimant>> {
    let mut query = connection.prepare_cached(
        "SELECT call, EXISTS (SELECT 1 FROM intents WHERE id = call) AS is_open, is_error, answer FROM claims
         WHERE rowid = (SELECT max(rowid) FROM claims WHERE key = ? AND scope BETWEEN ? AND ?) AND (until > ? OR is_open)",
    )?;
    let read = |row: &rusqlite::Row| {
        let (is_error, answer): (Option<bool>, Option<String>) = (row.get(2)?, row.get(3)?);
        let answer = answer.and_then(|text| Json::parse(text).ok());
        let answer = answer.map(|answer| if is_error == Some(true) { Err(answer) } else { Ok(answer) });
        Ok(Claimant { call: Uuid::from_bytes(row.get(0)?), is_open: row.get(1)?, answer })
    };
    let mut newest = |from: &[u8], to: &[u8]| {
        query.query_one((claim.key.as_bytes(), from, to, now.as_millisecond()), read).optional()
    };
    Ok(match claim.scope {
        None => newest(&[], Uuid::max().as_bytes())?,
        Some(scope) => newest(scope.as_bytes(), scope.as_bytes())?.or(newest(&[], &[])?),
    })
}

pub fn make(connection: &Connection, claim: &Claim, call: Uuid, now: Timestamp) -> Result<()> {
    let row = (call.as_bytes(), claim.key.as_bytes(), scope_of(claim), Claim::LASTS.after(now).as_millisecond());
    connection
        .prepare_cached("INSERT OR FAIL INTO claims (call, key, scope, until) VALUES (?, ?, ?, ?)")?
        .execute(row)?;
    Ok(())
}

pub fn settle(connection: &Connection, call: Uuid, settlement: &Settlement) -> Result<()> {
    let Settlement::Keep { answer, now } = settlement else {
        connection.prepare_cached("DELETE FROM claims WHERE call = ?")?.execute([call.as_bytes()])?;
        return Ok(());
    };
    let (is_error, text) =
        answer.as_ref().map(|it| (it.is_err(), it.as_ref().unwrap_or_else(|error| error).text())).unzip();
    let row = (Claim::LASTS.after(*now).as_millisecond(), is_error, text, call.as_bytes());
    connection
        .prepare_cached("UPDATE OR FAIL claims SET until = ?, is_error = ?, answer = ? WHERE call = ?")?
        .execute(row)?;
    Ok(())
}

/// The claim stays, so that the call is still not sent again.
pub fn erase(connection: &Connection, call: Uuid) -> Result<()> {
    connection.prepare_cached("UPDATE claims SET answer = NULL WHERE call = ?")?.execute([call.as_bytes()])?;
    Ok(())
}

pub fn forget_lapsed(connection: &Connection, now: Timestamp) -> Result<()> {
    // Calls' ids begin with their time, which saves an index.
    let oldest = (now.as_millisecond().unsigned_abs().saturating_sub(Claim::LASTS.duration().as_millis() as u64) << 16)
        .to_be_bytes();
    let forget = "DELETE FROM claims WHERE call < ? AND until <= ? AND call NOT IN (SELECT id FROM intents)";
    connection.prepare_cached(forget)?.execute((oldest, now.as_millisecond()))?;
    Ok(())
}

fn scope_of(claim: &Claim) -> &[u8] {
    claim.scope.as_ref().map_or(&[], |scope| scope.as_bytes())
}
