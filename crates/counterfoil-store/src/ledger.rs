//! What calls spend: balances, things that are good for one use, and places in their runs.

use counterfoil_core::terms::{Balance, Charge, Terms, Ticket, Unmet};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};
use uuid::Uuid;

use crate::{Result, claims};

/// What has lapsed is kept this much longer, for calls that were judged just before, and clocks that step back.
const GRACE_MS: i64 = 10 * 60 * 1000;

/// Spends all that the terms say, or nothing.
pub fn spend(connection: &Connection, terms: &Terms, call: Uuid) -> Result<Option<Unmet>> {
    for (id, ending) in &terms.rests_on {
        if connection.prepare_cached("SELECT 1 FROM ended WHERE id = ?")?.exists([id.as_bytes()])? {
            return Ok(Some(Unmet::Ended(*ending)));
        }
    }
    if let Some(claim) = &terms.claim
        && claims::claimant(connection, claim, terms.now)?.is_some()
    {
        return Ok(Some(Unmet::Claimed));
    }
    for ticket in &terms.tickets {
        if is_used(connection, ticket.id)? {
            return Ok(Some(Unmet::Used(ticket.kind)));
        }
    }
    let mut balances = Vec::new();
    for charge in &terms.charges {
        match charge.against(balance(connection, charge)?, terms.now) {
            Ok(balance) => balances.push((charge.account, balance)),
            Err(unmet) => return Ok(Some(unmet)),
        }
    }
    for (run, most) in &terms.places {
        let mut taken = connection.prepare_cached("SELECT count(*) FROM places WHERE run = ?")?;
        if taken.query_one([run.as_bytes()], |row| row.get::<_, u64>(0))? >= *most {
            return Ok(Some(Unmet::Crowded));
        }
    }
    for (run, _) in &terms.places {
        connection
            .prepare_cached("INSERT OR IGNORE INTO places VALUES (?, ?)")?
            .execute([call.as_bytes(), run.as_bytes()])?;
    }
    terms.claim.iter().try_for_each(|claim| claims::make(connection, claim, call, terms.now))?;
    terms.tickets.iter().try_for_each(|ticket| use_up(connection, ticket))?;
    for (account, Balance { spent, until }) in balances {
        let set = "INSERT INTO balances VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET spent = ?2, until = ?3";
        connection.prepare_cached(set)?.execute((account.0, spent, until.as_millisecond()))?;
    }
    Ok(None)
}

pub fn refund(connection: &Connection, terms: &Terms) -> Result<()> {
    for ticket in &terms.tickets {
        connection.prepare_cached("DELETE FROM tickets WHERE id = ?")?.execute([ticket.id.as_bytes()])?;
    }
    for charge in &terms.charges {
        // A balance that was opened after the charge never had it.
        let give_back = "UPDATE balances SET spent = max(spent - ?, 0) WHERE account = ? AND until <= ?";
        connection.prepare_cached(give_back)?.execute((
            charge.amount,
            charge.account.0,
            charge.until.as_millisecond(),
        ))?;
    }
    Ok(())
}

pub fn give_up_places(connection: &Connection, call: Uuid) -> Result<()> {
    connection.prepare_cached("DELETE FROM places WHERE call = ?")?.execute([call.as_bytes()])?;
    Ok(())
}

pub fn is_used(connection: &Connection, ticket: Uuid) -> Result<bool> {
    Ok(connection.prepare_cached("SELECT 1 FROM tickets WHERE id = ?")?.exists([ticket.as_bytes()])?)
}

pub fn use_up(connection: &Connection, ticket: &Ticket) -> Result<()> {
    let row = (ticket.id.as_bytes(), ticket.expires.as_millisecond());
    connection.prepare_cached("INSERT INTO tickets VALUES (?, ?)")?.execute(row)?;
    Ok(())
}

pub fn balance(connection: &Connection, charge: &Charge) -> Result<Option<Balance>> {
    let mut query = connection.prepare_cached("SELECT spent, until FROM balances WHERE account = ?")?;
    let stored = query.query_one([charge.account.0], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
    Ok(stored
        .map(|(spent, until)| Balance { spent, until: Timestamp::from_millisecond(until).unwrap_or(Timestamp::MAX) }))
}

pub fn forget_lapsed(connection: &Connection, now: Timestamp) -> Result<()> {
    for table in ["proposals", "grants", "tickets", "balances", "originals"] {
        let forget = format!("DELETE FROM {table} WHERE until < ?");
        connection.prepare_cached(&forget)?.execute([now.as_millisecond() - GRACE_MS])?;
    }
    claims::forget_lapsed(connection, now)
}
