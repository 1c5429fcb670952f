//! The one content-addressed store.

use counterfoil_core::content::{Blob, ContentId};
use rusqlite::{Connection, OptionalExtension};

use crate::Result;

/// For good.
pub fn put(connection: &Connection, blobs: &[Blob]) -> Result<()> {
    blobs.iter().try_for_each(|blob| add(connection, blob, true))
}

/// For as long as an original or a capsule uses it.
pub fn lend(connection: &Connection, blob: &Blob) -> Result<()> {
    add(connection, blob, false)
}

fn add(connection: &Connection, blob: &Blob, lasts: bool) -> Result<()> {
    // Nearly every plan is there already, and a lookup costs less than an insert that is ignored.
    if !connection.prepare_cached("SELECT 1 FROM blobs WHERE id = ? AND lasts >= ?")?.exists((blob.id.0.0, lasts))? {
        let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?)")?;
        insert.execute((blob.id.0.0, lasts, &blob.bytes[..]))?;
    }
    Ok(())
}

/// What is stored under this id. Its own id is that of its bytes, so damage shows.
pub fn get(connection: &Connection, id: ContentId) -> Result<Option<Blob>> {
    let mut query = connection.prepare_cached("SELECT content FROM blobs WHERE id = ?")?;
    Ok(query.query_one([id.0.0], |row| row.get::<_, Vec<u8>>(0)).optional()?.map(|bytes| Blob::new(bytes.into())))
}
