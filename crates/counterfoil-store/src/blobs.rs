//! The one content-addressed store.

use counterfoil_core::content::{Blob, ContentId};
use rusqlite::{Connection, OptionalExtension};

use crate::Result;

pub fn put(connection: &Connection, blobs: &[Blob]) -> Result<()> {
    for blob in blobs {
        // Nearly every plan is there already, and a lookup costs less than an insert that is ignored.
        if !connection.prepare_cached("SELECT 1 FROM blobs WHERE id = ?")?.exists([blob.id.0.0])? {
            connection.prepare_cached("INSERT INTO blobs VALUES (?, ?)")?.execute((blob.id.0.0, &blob.bytes[..]))?;
        }
    }
    Ok(())
}

/// What is stored under this id. Its own id is that of its bytes, so damage shows.
pub fn get(connection: &Connection, id: ContentId) -> Result<Option<Blob>> {
    let mut query = connection.prepare_cached("SELECT content FROM blobs WHERE id = ?")?;
    Ok(query.query_one([id.0.0], |row| row.get::<_, Vec<u8>>(0)).optional()?.map(|bytes| Blob::new(bytes.into())))
}
