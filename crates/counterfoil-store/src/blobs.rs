//! The one content-addressed store.

use counterfoil_core::content::{Blob, ContentId};
use rusqlite::{Connection, OptionalExtension};

use crate::Result;

/// For good.
pub fn put(connection: &Connection, blobs: &[Blob]) -> Result<()> {
    for blob in blobs {
        // Nearly every plan is there already, and a lookup costs less than an insert that is ignored.
        if !connection.prepare_cached("SELECT 1 FROM blobs WHERE id = ? AND lasts")?.exists([blob.id.0.0])? {
            let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO blobs VALUES (?, 1, ?)")?;
            insert.execute((blob.id.0.0, &blob.bytes[..]))?;
        }
    }
    Ok(())
}

/// For as long as an original or a capsule uses it. A damaged copy is mended.
pub fn lend(connection: &Connection, blob: &Blob) -> Result<()> {
    let upsert = "INSERT INTO blobs VALUES (?1, 0, ?2) ON CONFLICT DO UPDATE SET content = ?2 WHERE content != ?2";
    connection.prepare_cached(upsert)?.execute((blob.id.0.0, &blob.bytes[..]))?;
    Ok(())
}

/// What is stored under this id. Its own id is that of its bytes, so damage shows.
pub fn get(connection: &Connection, id: ContentId) -> Result<Option<Blob>> {
    let mut query = connection.prepare_cached("SELECT content FROM blobs WHERE id = ?")?;
    Ok(query.query_one([id.0.0], |row| row.get::<_, Vec<u8>>(0)).optional()?.map(|bytes| Blob::new(bytes.into())))
}
