//! What events have settled. Every request reads it, so each process keeps a copy.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use counterfoil_core::approval::Grant;
use counterfoil_core::keys::{SigningKey, VerifierKey};
use counterfoil_core::log::Flaw;
use rusqlite::Connection;
use uuid::Uuid;

use crate::database::private_file;
use crate::{Result, key_file};

pub struct Standing {
    pub key: SigningKey,
    /// Every key that the log has had, the current one last.
    pub keys: Vec<VerifierKey>,
    pub grants: Vec<Grant>,
    ended: HashSet<Uuid>,
}

impl Standing {
    pub(crate) fn read(connection: &Connection, folder: &Path) -> Result<Self> {
        let mut keys = rotated_keys(connection)?;
        let key = key_file::current(folder, keys.last())?;
        if keys.is_empty() {
            keys.push(key.public().clone());
        }
        let (mut ended, mut grants) =
            (connection.prepare("SELECT id FROM ended")?, connection.prepare("SELECT content FROM grants")?);
        let ended = ended.query_map([], |row| row.get(0).map(Uuid::from_bytes))?.collect::<rusqlite::Result<_>>()?;
        let grant = |row: &rusqlite::Row| {
            Ok(serde_json::from_str(&row.get::<_, String>(0)?).or(Err(Flaw::Malformed("grant")))?)
        };
        Ok(Self { key, keys, ended, grants: grants.query_and_then([], grant)?.collect::<Result<_>>()? })
    }

    pub fn has_ended(&self, id: Uuid) -> bool {
        self.ended.contains(&id)
    }
}

pub fn rotated_keys(connection: &Connection) -> Result<Vec<VerifierKey>> {
    let key = |row: &rusqlite::Row| Ok(row.get::<_, String>(0)?.parse().or(Err(Flaw::Malformed("verifier key")))?);
    connection.prepare_cached("SELECT key FROM keys ORDER BY place")?.query_and_then([], key)?.collect()
}

/// A file that grows by a byte with each change, so that one system call shows whether a copy is current.
/// It only makes refusals prompt: each intent checks the tables themselves.
pub struct Epoch(File);

impl Epoch {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self(private_file().append(true).open(folder.join("epoch"))?))
    }

    pub fn current(&self) -> Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    pub fn advance(&self) -> Result<()> {
        Ok((&self.0).write_all(b".")?)
    }
}
