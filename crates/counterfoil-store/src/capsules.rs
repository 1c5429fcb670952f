//! Every capsule that has been queued, and who may read its content.

use counterfoil_core::capsule::Capsule;
use counterfoil_core::content::{Blob, ContentId};
use counterfoil_core::digest::Digest;
use counterfoil_core::inbox::{Cause, Delivery, Letter, State};
use counterfoil_core::json::Json;
use counterfoil_core::plan::Class;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, Row};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Result, blobs};

const CLASSES: [Class; 4] = [Class::Public, Class::Internal, Class::Confidential, Class::Restricted];

/// A capsule that has been checked, and is to be queued.
pub struct Posting {
    pub id: ContentId,
    pub sender: String,
    pub recipient: String,
    pub signed: String,
    /// With its base resolved, and as the text that its recipient is given.
    pub whole: (Capsule, Json),
    pub delivery: Delivery,
    pub carried: Option<Carried>,
    /// Those of its content that its sender brings.
    pub blobs: Vec<Blob>,
    /// The most that the inbox may hold.
    pub bound: u64,
    /// The same capsule is new work if it was settled before this, or has been answered. With none, it never is.
    pub retries_since: Option<Timestamp>,
}

/// The authority that travels beside a capsule.
#[derive(Clone, Serialize, Deserialize)]
pub struct Carried {
    pub token: String,
    pub run: Uuid,
}

/// A stored capsule. One that has been damaged can still be listed and dropped.
#[derive(Clone)]
pub struct Filed {
    pub id: ContentId,
    pub chain: ContentId,
    pub sender: String,
    pub recipient: String,
    pub sent: Timestamp,
    pub letter: Letter,
    pub signed: String,
    pub carried: Option<Carried>,
    pub(crate) number: u64,
    settled: Option<Timestamp>,
    is_answered: bool,
    delivery: Option<Delivery>,
    whole: Blob,
}

impl Filed {
    /// The text that its recipient is given, unless that or what was signed has been damaged.
    pub fn intact(&self) -> Option<(Json, Delivery)> {
        let delivery =
            self.delivery.filter(|it| it.digest == self.whole.id && Capsule::id_of(&self.signed) == Ok(self.id))?;
        Some((Json::parse(self.whole.bytes.clone()).ok()?, delivery))
    }

    pub(crate) fn is_retried_by(&self, posting: &Posting) -> bool {
        self.settled.zip(posting.retries_since).is_none_or(|(settled, since)| settled >= since && !self.is_answered)
    }

    fn read(row: &Row) -> Result<Self> {
        let bytes = |column: usize| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_bytes().unwrap_or_default());
        let (id, time) =
            (|bytes| ContentId(Digest(bytes)), |millis| Timestamp::from_millisecond(millis).unwrap_or_default());
        let settled = row.get::<_, Option<i64>>(6)?.map(time);
        let if_damaged = if settled.is_some() { State::Dropped } else { State::Dead { cause: Cause::Unreadable } };
        Ok(Self {
            settled,
            is_answered: row.get(12)?,
            number: row.get(0)?,
            id: id(row.get(1)?),
            chain: id(row.get(2)?),
            sender: row.get(3)?,
            recipient: row.get(4)?,
            sent: time(row.get(5)?),
            letter: serde_json::from_slice(bytes(7)?).unwrap_or(Letter { state: if_damaged, ..Letter::new(None) }),
            carried: serde_json::from_slice(bytes(8)?).ok(),
            delivery: serde_json::from_slice(bytes(9)?).ok(),
            signed: String::from_utf8_lossy(bytes(10)?).into(),
            whole: Blob::new(bytes(11)?.to_vec().into()),
        })
    }
}

/// A query for [`Filed`] rows, with these clauses.
macro_rules! filed {
    ($clauses:literal) => {
        concat!(
            "SELECT number, id, chain, sender, capsules.recipient, sent, settled, coalesce(letter, ending), carried,
                    delivery, signed, whole, answered ",
            $clauses
        )
    };
}
pub(crate) use filed;

pub fn all(connection: &Connection, query: &str, params: impl Params) -> Result<Vec<Filed>> {
    connection.prepare_cached(query)?.query_and_then(params, Filed::read)?.collect()
}

/// Each time that it was queued, the newest first.
pub fn with_id(connection: &Connection, id: ContentId) -> Result<Vec<Filed>> {
    all(
        connection,
        filed!("FROM capsules LEFT JOIN letters ON capsule = number WHERE id = ? ORDER BY number DESC"),
        [id.0.0],
    )
}

pub fn newest(connection: &Connection, id: ContentId, recipient: &str) -> Result<Option<Filed>> {
    let query = filed!(
        "FROM capsules LEFT JOIN letters ON capsule = number
         WHERE id = ? AND capsules.recipient = ? ORDER BY number DESC LIMIT 1"
    );
    Ok(all(connection, query, (id.0.0, recipient))?.pop())
}

pub fn add(connection: &Connection, number: u64, posting: &Posting, now: Timestamp) -> Result<()> {
    let Posting { id, sender, recipient, signed, whole: (capsule, text), .. } = posting;
    let (chain, carried, delivery) =
        (capsule.chain.id.unwrap_or(*id), posting.carried.as_ref().map(Json::of), Json::of(&posting.delivery));
    let (sent, carried) = (now.as_millisecond(), carried.as_ref().map(Json::text));
    connection
        .prepare_cached("INSERT INTO capsules VALUES (?, ?, ?, ?, ?, ?, NULL, 0, NULL, ?, ?, ?, ?)")?
        .execute((number, id.0.0, chain.0.0, sender, recipient, sent, carried, delivery.text(), signed, text.text()))?;
    for (part, party) in capsule.contents.parts().flat_map(|part| [(part, sender), (part, recipient)]) {
        let row = (part.digest.0.0, party, capsule.class as u8, number);
        connection.prepare_cached("INSERT OR IGNORE INTO enclosures VALUES (?, ?, ?, ?)")?.execute(row)?;
    }
    posting.blobs.iter().try_for_each(|blob| blobs::lend(connection, blob))
}

/// Content whose digest begins so, with its size and the lowest class under which this party has it.
pub fn enclosure(
    connection: &Connection,
    start_of_digest: &[u8],
    party: &str,
) -> Result<Option<(ContentId, u64, Class)>> {
    let mut query = connection.prepare_cached(
        "SELECT id, length(content), class FROM blobs CROSS JOIN enclosures ON blob = id
         WHERE id BETWEEN ? AND ? AND party = ? ORDER BY id, class LIMIT 1",
    )?;
    let read = |row: &Row| {
        let class = CLASSES.get(row.get::<_, usize>(2)?).copied().unwrap_or(Class::Restricted);
        Ok((ContentId(Digest(row.get(0)?)), row.get(1)?, class))
    };
    Ok(query.query_one((start_of_digest, [start_of_digest, &[0xff; 32]].concat(), party), read).optional()?)
}

/// Removes the settled capsules that were sent before this time, and the content that only they had.
pub fn erase(connection: &Connection, before: Timestamp) -> Result<()> {
    connection.execute("DELETE FROM capsules WHERE settled IS NOT NULL AND sent < ?", [before.as_millisecond()])?;
    Ok(connection.execute_batch(
        "DELETE FROM enclosures WHERE capsule NOT IN (SELECT number FROM capsules);
         DELETE FROM blobs WHERE id IN unused_blobs",
    )?)
}
