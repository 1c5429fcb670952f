//! The people's side of approvals: seeing what waits, and answering it. It needs the store, and no config.

mod reach;
mod similar;
pub mod view;

use counterfoil_core::approval::{Answer, ApprovalError, Grant};
use counterfoil_core::period::Period;
use counterfoil_store::{Pending, Store};
use jiff::Timestamp;
use uuid::Uuid;

pub use reach::{Watching, is_watched, run_command};
pub use similar::similar_calls;

use crate::state::{State, actor, new_id};

/// How long "allow calls like this" lasts, unless the approver says.
pub const GRANT_LASTS: Period = Period::seconds(3600);

#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error("no call waits under the id {0}: it is unknown, used, or past its deadline")]
    Unknown(Uuid),
    #[error("{0} has rejected this call")]
    Rejected(String),
    #[error("this call needs {0}, so it must be answered with an approver's key")]
    NotTheOwners(String),
    #[error("the signature does not count: {0}")]
    Invalid(#[from] ApprovalError),
    #[error("calls like this one cannot be allowed ahead: {0}")]
    NoGrant(String),
    #[error(transparent)]
    Store(#[from] counterfoil_store::Error),
}

pub fn find(store: &Store, id: Uuid) -> Result<Pending, AnswerError> {
    store.proposal(id, Timestamp::now())?.ok_or(AnswerError::Unknown(id))
}

/// Those that still need someone's answer.
pub fn waiting(store: &Store) -> counterfoil_store::Result<Vec<Pending>> {
    let standing = store.standing()?;
    let is_revoked = |pending: &Pending| pending.proposal.question.token.is_some_and(|token| standing.has_ended(token));
    let all = store.proposals(Timestamp::now())?.into_iter().filter(|pending| !is_revoked(pending));
    Ok(all.filter(|pending| !pending.is_approved() && pending.rejected_by().is_none()).collect())
}

pub fn owners_signature(state: &State, pending: &Pending, answer: Answer) -> Result<String, AnswerError> {
    let question = &pending.proposal.question;
    if !question.eligible.contains_key(counterfoil_core::approval::OWNER) {
        return Err(AnswerError::NotTheOwners(question.who_decides()));
    }
    Ok(answer.sign(&pending.signed, &state.owner_key().map_err(counterfoil_store::Error::from)?))
}

/// Records the vote that a signature is, and with `similar`, lets it stand for such calls too. Blocks.
pub fn answer(
    store: &Store,
    mut pending: Pending,
    signature: &str,
    similar: Option<Similar>,
) -> Result<Answered, AnswerError> {
    if let Some(approver) = pending.rejected_by() {
        return Err(AnswerError::Rejected(approver.into()));
    }
    let vote = pending.proposal.vote(&pending.signed, signature, Timestamp::now())?;
    let similar = similar.filter(|_| vote.answer == Answer::Approve);
    let grant = similar.map(|similar| similar.grant(&pending, &vote.approver)).transpose()?;
    if !pending.votes.iter().any(|cast| (&cast.approver, cast.answer) == (&vote.approver, vote.answer)) {
        store.vote(&actor(&vote.approver), &pending.proposal, &vote)?;
        pending.votes.retain(|cast| cast.approver != vote.approver);
        pending.votes.push(vote);
    }
    grant.iter().try_for_each(|grant| store.grant(&actor(&grant.approver), grant))?;
    Ok(Answered { pending, grant })
}

pub struct Answered {
    pub pending: Pending,
    pub grant: Option<Grant>,
}

pub struct Similar {
    pub lasts: Period,
    /// For every path among the arguments, instead of each one's own folder.
    pub under: Option<String>,
}

impl Similar {
    fn grant(self, pending: &Pending, approver: &str) -> Result<Grant, AnswerError> {
        let (question, now) = (&pending.proposal.question, Timestamp::now());
        if !question.is_met_by(&[approver]) {
            return Err(AnswerError::NoGrant(format!("each needs {}", question.who_decides())));
        }
        Ok(Grant {
            id: new_id(now),
            approver: approver.into(),
            expires: self.lasts.after(now),
            agents: question.agents.clone(),
            tool: question.name.clone(),
            pin: question.pin,
            askers: question.askers.clone().unwrap_or_default(),
            scope: similar_calls(pending, self.under.as_deref())?,
        })
    }
}
