//! Runs, and what they have read.

use counterfoil_core::content::Blob;
use counterfoil_core::digest::Digest;
use counterfoil_core::json::Json;
use counterfoil_core::log::Flaw;
use counterfoil_core::run::{Exposure, Run};
use counterfoil_core::terms::Terms;
use rusqlite::{Connection, OptionalExtension};
use uuid::Uuid;

use crate::{Result, blobs, ledger};

pub struct NewRun {
    pub run: Run,
    pub signed: String,
    pub view: [Blob; 2],
    /// For an implicit run: whose it is, and which run of theirs it follows.
    pub home: Option<(Digest, Option<Uuid>)>,
    /// What it has spent and read elsewhere since it was last here.
    pub past: Option<(Terms, Exposure)>,
}

/// Returns false if the id is taken, or if another process has given that home a run meanwhile.
pub fn add(connection: &Connection, NewRun { run, signed, view, home, past }: &NewRun) -> Result<bool> {
    if let Some((home, expected)) = home
        && latest(connection, *home)? != *expected
    {
        return Ok(false);
    }
    let row = (run.id.as_bytes(), home.map(|(home, _)| home.0), run.agents.first(), run.line.as_bytes(), signed);
    let is_new = connection.prepare_cached("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?)")?.execute(row)? == 1;
    if let Some((spent, exposure)) = past {
        ledger::spend(connection, spent, run.id)?;
        expose(connection, run.family, exposure)?;
    }
    blobs::put(connection, view).map(|()| is_new)
}

pub fn signed(connection: &Connection, id: Uuid) -> Result<Option<String>> {
    let mut query = connection.prepare_cached("SELECT signed FROM runs WHERE id = ?")?;
    Ok(query.query_one([id.as_bytes()], |row| row.get(0)).optional()?)
}

pub fn latest(connection: &Connection, home: Digest) -> Result<Option<Uuid>> {
    let mut query = connection.prepare_cached("SELECT id FROM runs WHERE home = ? ORDER BY rowid DESC LIMIT 1")?;
    Ok(query.query_one([home.0], |row| row.get(0).map(Uuid::from_bytes)).optional()?)
}

pub fn last_in_line(connection: &Connection, line: Uuid) -> Result<Uuid> {
    let mut query = connection.prepare_cached("SELECT id FROM runs WHERE line = ? ORDER BY rowid DESC LIMIT 1")?;
    Ok(query.query_one([line.as_bytes()], |row| row.get(0).map(Uuid::from_bytes))?)
}

pub fn newest(connection: &Connection, agent: Option<&str>, limit: u32) -> Result<Vec<Uuid>> {
    let mut query =
        connection.prepare_cached("SELECT id FROM runs WHERE ?1 IS NULL OR agent = ?1 ORDER BY rowid DESC LIMIT ?2")?;
    Ok(query.query_map((agent, limit), |row| row.get(0).map(Uuid::from_bytes))?.collect::<rusqlite::Result<_>>()?)
}

pub fn exposure(connection: &Connection, family: Uuid) -> Result<Exposure> {
    let mut query = connection.prepare_cached("SELECT exposure FROM exposures WHERE family = ?")?;
    let stored = query.query_one([family.as_bytes()], |row| row.get::<_, String>(0)).optional()?;
    Ok(stored
        .map_or(Ok(Exposure::default()), |text| serde_json::from_str(&text))
        .or(Err(Flaw::Malformed("exposure")))?)
}

/// A class only ever rises.
pub fn expose(connection: &Connection, family: Uuid, new: &Exposure) -> Result<()> {
    if new.class > exposure(connection, family)?.class {
        connection
            .execute("INSERT OR REPLACE INTO exposures VALUES (?, ?)", (family.as_bytes(), Json::of(new).text()))?;
    }
    Ok(())
}
