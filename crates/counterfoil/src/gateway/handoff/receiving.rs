//! Takes from an inbox, and shows what is in it.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil_core::content::{Blob, ContentId};
use counterfoil_core::inbox::{Change, Lease, Letter, State};
use counterfoil_core::json::{Json, Object};
use counterfoil_core::period::Period;
use counterfoil_core::plan::Class;
use counterfoil_store::{Done, Filed, Order, new_id};
use jiff::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Desk, Result};
use crate::handoff::{Fault, Taking};

const LEASE_TIME: Period = Period::seconds(60);
const MAX_WAIT: Period = Period::seconds(3600);
/// How soon what another process has queued is noticed.
const POLL: Duration = Duration::from_millis(50);

impl Desk {
    pub(super) async fn take(&self, taking: Taking) -> Result<Object> {
        let Taking { lease_time, ack, wait, reply_to } = taking;
        if ack == Some(true) && lease_time.is_some() {
            return Err(Fault::Invalid.because("what is acknowledged at once has no lease"));
        }
        let deadline = Instant::now() + wait.map_or(Duration::ZERO, |wait| wait.min(MAX_WAIT).duration());
        loop {
            let lease = (ack != Some(true)).then(|| lease_for(new_id(Timestamp::now()), lease_time));
            if let Done::Taken { filed, text, delivery, receipt } = self.order(Order::Take { lease, reply_to }).await? {
                self.expose(class_in(&text), &source(&filed)).await?;
                let about = Object::default().with("id", Json::of(&filed.id));
                let about = about
                    .with("lease", Json::of(&lease.map(|it| it.id)))
                    .with_some("until", lease.map(|it| Json::of(&it.until)));
                let carried =
                    filed.carried.as_ref().and_then(|carried| Json::of(carried).as_object()).unwrap_or_default();
                let delivery = Json::of(&delivery).as_object().unwrap_or_default().with("receipt", Json::of(&receipt));
                let about = about.with("attempt", Json::of(&filed.letter.attempts)).with("from", filed.sender.as_str());
                let asked =
                    text.get("chain").filter(|chain| chain.get("is_reply").is_some()).and_then(|it| it.get("parent"));
                let about = about.with_some("reply_to", asked);
                return Ok(about
                    .with_some("task", text.get("task"))
                    .with("capsule", text)
                    .merged(&carried)
                    .with("delivery", delivery));
            }
            if !self.await_work(reply_to, deadline).await? {
                return Ok(Object::default().with("empty", Json::TRUE));
            }
        }
    }

    pub(super) async fn await_reply(&self, id: ContentId, wait: Period, sent: Object) -> Result<Object> {
        let taken =
            self.take(Taking { lease_time: None, ack: Some(true), wait: Some(wait), reply_to: Some(id) }).await?;
        if taken.get("id").is_some() {
            return Ok(taken);
        }
        let standing = sent.merged(&standing_of(id, &self.filed(id)?.letter)).with("reply", Json::NULL);
        Ok(standing.with("note", "It has been sent, and has no reply yet. One that comes will be in your inbox."))
    }

    /// Returns false at the deadline.
    async fn await_work(&self, reply_to: Option<ContentId>, deadline: Instant) -> Result<bool> {
        while let Some(bell) = self.gateway.bells.of(&self.address).filter(|_| Instant::now() < deadline) {
            let ring = bell.notified();
            if self.gateway.store.may_have_work(&self.address, reply_to, Timestamp::now())? {
                return Ok(true);
            }
            if let Some(Filed { id, letter, .. }) = reply_to.map(|id| self.filed(id)).transpose()?
                && matches!(letter.state, State::Dead { .. } | State::Dropped)
            {
                return Err(Fault::Conflict.because(format_args!("{id} will get no reply: it is {}", letter.state)));
            }
            let _ = tokio::time::timeout_at(deadline.min(Instant::now() + POLL), ring).await;
        }
        Ok(false)
    }

    pub(super) async fn change(&self, id: ContentId, change: Change) -> Result<Object> {
        let Done::Changed(letter) = self.order(Order::Change(id, change)).await? else { return Ok(Object::default()) };
        if letter.state == State::Ready {
            self.ring(&self.address);
        }
        Ok(standing_of(id, &letter))
    }

    pub(super) async fn list(&self, dead: Option<bool>) -> Result<Object> {
        let (class, letters) = (self.class()?, self.letters(Some(&self.address), dead).await?);
        Ok(Object::default()
            .with("capsules", Json::array(&Vec::from_iter(letters.iter().map(|it| summary(it, class).into())))))
    }

    /// Of any inbox, or of all.
    pub async fn letters(&self, recipient: Option<&str>, dead: Option<bool>) -> Result<Vec<Filed>> {
        self.order(Order::Sweep).await?;
        let is_wanted =
            |filed: &Filed| dead.is_none_or(|dead| dead == matches!(filed.letter.state, State::Dead { .. }));
        Ok(self.gateway.store.letters(recipient)?.into_iter().filter(is_wanted).collect())
    }

    pub(super) async fn show(&self, id: ContentId) -> Result<Object> {
        self.order(Order::Sweep).await?;
        let filed = self.filed(id)?;
        let text = filed.intact().map(|(text, _)| text);
        self.expose(text.as_ref().map(class_in).unwrap_or_default(), &source(&filed)).await?;
        Ok(summary(&filed, self.class()?).with_some("capsule", text))
    }

    pub(super) async fn fetch(&self, digest: ContentId) -> Result<Object> {
        self.known(digest)?;
        let blob = self
            .content(&digest.0.0)
            .await?
            .ok_or_else(|| Fault::Unknown.because(format_args!("{digest} is damaged")))?;
        Ok(Object::default()
            .with("digest", Json::of(&digest))
            .with("base64", BASE64_STANDARD.encode(blob.bytes).as_str()))
    }

    /// The caller's content whose digest begins so. Its run takes its class.
    pub(in crate::gateway) async fn content(&self, start_of_digest: &[u8]) -> Result<Option<Blob>> {
        let Some((id, _, class)) = self.gateway.store.enclosure(start_of_digest, &self.address)? else {
            return Ok(None);
        };
        self.expose(class, "a capsule").await?;
        self.aside(move |desk| Ok(desk.gateway.store.blob(id)?)).await
    }
}

pub(super) fn lease_for(id: Uuid, time: Option<Period>) -> Lease {
    Lease { id, until: time.unwrap_or(LEASE_TIME).after(Timestamp::now()) }
}

/// Only its holder ever learns a lease. A reason is left out, as it may be of any class.
pub(super) fn standing_of(id: ContentId, letter: &Letter) -> Object {
    let mut standing =
        Object::default().with("id", Json::of(&id)).merged(&Json::of(letter).as_object().unwrap_or_default());
    standing.remove("lease");
    standing.remove("reason");
    standing
}

/// Its task is shown only to a reader whose class covers it, so that looking at an inbox raises no run's class.
pub fn summary(filed: &Filed, reader: Class) -> Object {
    let text = filed.intact().map(|(text, _)| text);
    let task = text.as_ref().filter(|text| class_in(text) <= reader).and_then(|text| text.get("task"));
    standing_of(filed.id, &filed.letter)
        .with("from", filed.sender.as_str())
        .with("to", filed.recipient.as_str())
        .with("sent", Json::of(&filed.sent))
        .with("chain", Json::of(&filed.chain))
        .with_some("class", text.and_then(|text| text.get("class")))
        .with_some("task", task)
        .with_some("reason", filed.letter.reason.as_deref().filter(|_| reader == Class::Restricted))
}

fn class_in(capsule: &Json) -> Class {
    capsule.get("class").and_then(|class| class.decode()).unwrap_or(Class::Restricted)
}

fn source(filed: &Filed) -> String {
    format!("a capsule of {}", filed.sender)
}
