//! Carries out what agents ask of their inboxes. Each step and its entry in the log are in one commit.

use counterfoil_core::capsule::Chain;
use counterfoil_core::content::ContentId;
use counterfoil_core::event::{Action, Event};
use counterfoil_core::inbox::{Cause, Change, Delivery, InboxError, Lease, Letter, State, Step};
use counterfoil_core::json::Json;
use counterfoil_core::jws;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};
use uuid::Uuid;

use crate::capsules::{self, Filed, Posting, filed};
use crate::database::{Writing, append};
use crate::{Result, new_id};

const NEXT: &str = filed!(
    "FROM letters CROSS JOIN capsules ON number = capsule
     WHERE letters.recipient = ?1 AND is_ready = 1
       AND (?2 IS NULL OR answers IN (SELECT max(number) FROM capsules WHERE id = ?2 GROUP BY recipient))
     ORDER BY place LIMIT 1"
);
const DUE: &str = filed!("FROM letters CROSS JOIN capsules ON number = capsule WHERE due <= ? ORDER BY due LIMIT 1");

pub enum Order {
    /// With a lease, its parent is acknowledged too, or neither happens.
    Post(Box<Posting>, Option<Uuid>),
    /// With no lease, what is taken is acknowledged.
    Take {
        lease: Option<Lease>,
        reply_to: Option<ContentId>,
    },
    Change(ContentId, Change),
    /// Only what time has done, which every order begins with.
    Sweep,
}

#[derive(Clone)]
pub enum Done {
    Nothing,
    Queued,
    /// It had been queued before, and is not again.
    Known(Letter),
    Taken {
        filed: Box<Filed>,
        text: Json,
        delivery: Delivery,
        receipt: Uuid,
    },
    Changed(Letter),
    Refused(InboxError),
}

/// One agent's turn at the inboxes, at one moment.
pub struct Clerk<'a, 'w> {
    pub writing: &'a mut Writing<'w>,
    pub agent: &'a str,
    pub now: Timestamp,
}

impl Clerk<'_, '_> {
    pub fn carry_out(&mut self, order: &Order) -> Result<Done> {
        let connection = self.writing.connection;
        while let Some(mut filed) = capsules::all(connection, DUE, [self.now.as_millisecond()])?.pop() {
            let step = filed.letter.lapse();
            self.save(&filed, step)?;
        }
        match order {
            Order::Post(posting, lease) => self.post(posting, *lease),
            Order::Take { lease, reply_to } => self.take(*lease, *reply_to),
            Order::Change(id, change) => match self.changed(*id, change.clone())? {
                Ok((filed, step)) => self.save(&filed, step).map(|_| Done::Changed(filed.letter)),
                Err(refusal) => Ok(Done::Refused(refusal)),
            },
            Order::Sweep => Ok(Done::Nothing),
        }
    }

    fn post(&mut self, posting: &Posting, lease: Option<Uuid>) -> Result<Done> {
        let (connection, Posting { id, recipient, bound, whole: (capsule, _), .. }) =
            (self.writing.connection, posting);
        let Chain { id: chain, parent, is_reply, hop, .. } = capsule.chain;
        let asked =
            parent.filter(|_| is_reply).map(|id| capsules::newest(connection, id, &posting.sender)).transpose()?;
        let answers = asked.flatten().map(|asked| asked.number);
        // The same words may answer a task that has been sent anew.
        let known = retried(connection, posting)?.filter(|known| Some(known.number) > answers);
        let acknowledged =
            match parent.zip(lease).map(|(id, lease)| self.changed(id, Change::Ack { lease })).transpose()? {
                // It is a retry of an order that was carried out.
                Some(Err(InboxError::Stale(State::Acknowledged))) if known.is_some() => None,
                Some(Err(refusal)) => return Ok(Done::Refused(refusal)),
                acknowledged => acknowledged.and_then(|it| it.ok()),
            };
        if known.is_none() {
            let held = held(connection, recipient)?;
            if held >= *bound {
                return Ok(Done::Refused(InboxError::Full { recipient: recipient.clone(), held }));
            }
            let (number, letter) = (self.writing.size(), Letter::new(capsule.expires));
            capsules::add(connection, number, posting, self.now)?;
            let mut insert = connection.prepare_cached("INSERT INTO letters VALUES (?1, ?2, 1, ?1, ?3, ?4, ?5)")?;
            insert.execute((number, recipient, due(&letter), answers, Json::of(&letter).text()))?;
            count(connection, recipient, 1)?;
            let step = Step::Sent { parent, is_reply, hop, signed_by: capsule.signed_by }.into();
            self.log(
                &posting.sender,
                Action::Handoff { capsule: *id, chain: chain.unwrap_or(*id), to: recipient.clone(), step },
            )?;
        }
        acknowledged.map(|(filed, step)| self.save(&filed, step)).transpose()?;
        Ok(known.map_or(Done::Queued, |known| Done::Known(known.letter)))
    }

    fn take(&mut self, lease: Option<Lease>, reply_to: Option<ContentId>) -> Result<Done> {
        while let Some(mut filed) = next(self.writing.connection, self.agent, reply_to)? {
            let Some((text, delivery)) = filed.intact().filter(|_| filed.letter.state == State::Ready) else {
                let step = filed.letter.bury(Cause::Unreadable);
                self.save(&filed, step)?;
                continue;
            };
            let step = filed.letter.deliver(lease, delivery);
            return Ok(Done::Taken { receipt: self.save(&filed, step)?, filed: filed.into(), text, delivery });
        }
        Ok(Done::Nothing)
    }

    /// What the change would make of one of this agent's letters. Nothing is written yet.
    fn changed(&self, id: ContentId, change: Change) -> Result<std::result::Result<(Filed, Step), InboxError>> {
        let filed = capsules::newest(self.writing.connection, id, self.agent)?.ok_or(InboxError::Unknown(id));
        Ok(filed.and_then(|mut filed| filed.letter.change(change, self.now).map(|step| (filed, step))))
    }

    /// Returns the id of its entry in the log.
    fn save(&mut self, Filed { number, id, chain, recipient, letter, .. }: &Filed, step: Step) -> Result<Uuid> {
        let (connection, text) = (self.writing.connection, Json::of(letter));
        if letter.is_settled() {
            if id != chain {
                let note =
                    "UPDATE capsules SET answered = 1 WHERE number = (SELECT answers FROM letters WHERE capsule = ?)";
                connection.prepare_cached(note)?.execute([number])?;
            }
            connection.prepare_cached("DELETE FROM letters WHERE capsule = ?")?.execute([number])?;
            let mut settle =
                connection.prepare_cached("UPDATE capsules SET settled = ?, ending = ? WHERE number = ?")?;
            settle.execute((self.now.as_millisecond(), text.text(), number))?;
            count(connection, recipient, -1)?;
        } else {
            let at_the_back = (step == Step::Requeued).then(|| self.writing.size());
            let update =
                "UPDATE letters SET is_ready = ?, place = coalesce(?, place), due = ?, letter = ? WHERE capsule = ?";
            connection.prepare_cached(update)?.execute((
                letter.state == State::Ready,
                at_the_back,
                due(letter),
                text.text(),
                number,
            ))?;
        }
        self.log(recipient, Action::Handoff { capsule: *id, chain: *chain, to: recipient.clone(), step: step.into() })
    }

    fn log(&mut self, agent: &str, action: Action) -> Result<Uuid> {
        let event = Event { id: new_id(self.now), time: self.now, agent: agent.into(), action };
        append(self.writing, event.id, &jws::sign(&event, self.writing.key), None).map(|()| event.id)
    }
}

pub fn next(connection: &Connection, recipient: &str, reply_to: Option<ContentId>) -> Result<Option<Filed>> {
    Ok(capsules::all(connection, NEXT, (recipient, reply_to.map(|id| id.0.0)))?.pop())
}

pub fn would_queue(connection: &Connection, posting: &Posting) -> Result<bool> {
    Ok(retried(connection, posting)?.is_none() && held(connection, &posting.recipient)? < posting.bound)
}

fn retried(connection: &Connection, posting: &Posting) -> Result<Option<Filed>> {
    Ok(capsules::newest(connection, posting.id, &posting.recipient)?.filter(|earlier| earlier.is_retried_by(posting)))
}

pub fn is_any_due(connection: &Connection, now: Timestamp) -> Result<bool> {
    Ok(connection.prepare_cached("SELECT 1 FROM letters WHERE due <= ?")?.exists([now.as_millisecond()])?)
}

/// Those that are not settled, in turn.
pub fn letters(connection: &Connection, recipient: Option<&str>) -> Result<Vec<Filed>> {
    match recipient {
        Some(recipient) => {
            let query = filed!(
                "FROM letters CROSS JOIN capsules ON number = capsule WHERE letters.recipient = ? ORDER BY place"
            );
            capsules::all(connection, query, [recipient])
        }
        None => {
            capsules::all(connection, filed!("FROM letters CROSS JOIN capsules ON number = capsule ORDER BY place"), [])
        }
    }
}

fn due(letter: &Letter) -> Option<i64> {
    letter.due().map(Timestamp::as_millisecond)
}

fn held(connection: &Connection, recipient: &str) -> Result<u64> {
    let mut query = connection.prepare_cached("SELECT held FROM inboxes WHERE recipient = ?")?;
    Ok(query.query_one([recipient], |row| row.get(0)).optional()?.unwrap_or(0))
}

fn count(connection: &Connection, recipient: &str, change: i64) -> Result<()> {
    let add = "INSERT INTO inboxes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET held = held + ?2";
    connection.prepare_cached(add)?.execute((recipient, change))?;
    Ok(())
}

#[cfg(test)]
mod tests;
