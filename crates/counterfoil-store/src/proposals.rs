//! Calls that wait for people, and their votes.

use counterfoil_core::approval::{Answer, Proposal, Vote};
use counterfoil_core::digest::Digest;
use counterfoil_core::json::Json;
use counterfoil_core::jws;
use counterfoil_core::log::Flaw;
use counterfoil_core::terms::Unmet;
use jiff::Timestamp;
use rusqlite::types::ToSql;
use rusqlite::{Connection, named_params};
use uuid::Uuid;

use crate::{Result, ledger};

/// How long a rejection answers the same call, so that a retry cannot ask again at once.
const REJECTION_MS: i64 = 5 * 60 * 1000;

/// A rejected proposal is used up, and stays only to say so.
const CURRENT: &str =
    "until > :now AND (id NOT IN (SELECT id FROM tickets) OR id IN (SELECT proposal FROM votes WHERE NOT approves))";

/// A proposal that has not been used, and whose time is not up.
#[derive(Clone)]
pub struct Pending {
    pub proposal: Proposal,
    pub signed: String,
    pub arguments: Json,
    pub votes: Vec<Vote>,
}

impl Pending {
    pub fn is_approved(&self) -> bool {
        self.proposal.question.is_approved_by(&self.votes)
    }

    pub fn rejected_by(&self) -> Option<&str> {
        self.votes.iter().find(|vote| vote.answer == Answer::Reject).map(|vote| vote.approver.as_str())
    }

    fn requester(&self) -> &str {
        self.proposal.question.agents.first().map_or("", String::as_str)
    }
}

pub fn all(connection: &Connection, now: Timestamp) -> Result<Vec<Pending>> {
    select(connection, ":key", &true, now)
}

pub fn with_id(connection: &Connection, id: Uuid, now: Timestamp) -> Result<Option<Pending>> {
    Ok(select(connection, "id = :key", id.as_bytes(), now)?.pop())
}

pub fn asking(connection: &Connection, question: Digest, now: Timestamp) -> Result<Option<Pending>> {
    Ok(select(connection, "question = :key", &question.0, now)?.pop())
}

fn select(connection: &Connection, condition: &str, key: &dyn ToSql, now: Timestamp) -> Result<Vec<Pending>> {
    let query = format!("SELECT signed, arguments FROM proposals WHERE {condition} AND {CURRENT} ORDER BY rowid");
    let read = |row: &rusqlite::Row| {
        let signed: String = row.get(0)?;
        let proposal: Proposal = jws::read_unverified(&signed).or(Err(Flaw::Malformed("proposal")))?;
        let arguments = Json::parse(row.get::<_, String>(1)?).or(Err(Flaw::Malformed("proposal")))?;
        Ok(Pending { votes: votes(connection, proposal.id)?, proposal, signed, arguments })
    };
    connection
        .prepare_cached(&query)?
        .query_and_then(named_params! {":key": key, ":now": now.as_millisecond()}, read)?
        .collect()
}

fn votes(connection: &Connection, proposal: Uuid) -> Result<Vec<Vote>> {
    let read = |row: &rusqlite::Row| {
        let answer = if row.get(1)? { Answer::Approve } else { Answer::Reject };
        Ok(Vote { approver: row.get(0)?, answer, signature: row.get(2)? })
    };
    let query = "SELECT approver, approves, signature FROM votes WHERE proposal = ? ORDER BY rowid";
    connection.prepare_cached(query)?.query_and_then([proposal.as_bytes()], read)?.collect()
}

/// The one that asks the same if there is one, else this; or none, if its requester has `most` that nobody has answered.
pub fn add(connection: &Connection, new: Pending, most: usize) -> Result<Option<Pending>> {
    let (Proposal { id, time, deadline, question }, requester) = (&new.proposal, new.requester());
    if let Some(earlier) = asking(connection, question.digest(), *time)? {
        return Ok(Some(earlier));
    }
    let count = "SELECT count(*) FROM proposals WHERE requester = ? AND until > ? \
                 AND id NOT IN (SELECT id FROM tickets) AND id NOT IN (SELECT proposal FROM votes)";
    if connection.query_one(count, (requester, time.as_millisecond()), |row| row.get::<_, usize>(0))? >= most {
        return Ok(None);
    }
    let row =
        (id.as_bytes(), question.digest().0, requester, deadline.as_millisecond(), &new.signed, new.arguments.text());
    connection.execute("INSERT INTO proposals VALUES (?, ?, ?, ?, ?, ?)", row)?;
    Ok(Some(new))
}

/// A person may still reject what they have approved, until the call has used it.
pub fn vote(connection: &Connection, proposal: &Proposal, vote: &Vote, now: Timestamp) -> Result<()> {
    let (id, ticket) = (proposal.id.as_bytes(), proposal.ticket());
    if ledger::is_used(connection, ticket.id)? {
        return Err(Unmet::Used(ticket.kind).into());
    }
    let row = (id, &vote.approver, vote.answer == Answer::Approve, &vote.signature);
    connection.execute("INSERT OR REPLACE INTO votes VALUES (?, ?, ?, ?)", row)?;
    if vote.answer == Answer::Reject {
        ledger::use_up(connection, &ticket)?;
        connection.execute(
            "UPDATE proposals SET until = min(until, ?) WHERE id = ?",
            (now.as_millisecond() + REJECTION_MS, id),
        )?;
    }
    Ok(())
}
