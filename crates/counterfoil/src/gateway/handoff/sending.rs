//! Checks a capsule, whoever signed it, and queues it.

use std::collections::BTreeMap;

use counterfoil_core::capsule::{Capsule, CapsuleError, Reference, Signer};
use counterfoil_core::content::{Blob, ContentId};
use counterfoil_core::digest::Digest;
use counterfoil_core::inbox::{Delivery, Letter};
use counterfoil_core::json::{Json, Object};
use counterfoil_core::jws;
use counterfoil_core::keys::PublicKey;
use counterfoil_core::max_tokens::Tokenizer;
use counterfoil_core::period::Period;
use counterfoil_store::{Done, Order, Posting};
use jiff::{SignedDuration, Timestamp};
use uuid::Uuid;

use super::composing::Composed;
use super::receiving::standing_of;
use super::{Desk, Familiar, Result, decode};
use crate::context::tokenizer;
use crate::handoff::{Draft, Fault, Part, Sealed};

/// The same draft, this soon after its capsule was settled, is taken for a retry.
const RETRY_WINDOW: SignedDuration = SignedDuration::from_mins(10);

const LEFT_OPEN: &str = "No lease was given, so the task is not done. Acknowledge it, or it is delivered again.";
const SENT_BEFORE: &str = "It was sent before, and is not queued again. With a new nonce, it would be another capsule.";

/// Up to this, going to another thread would cost more than the work.
const QUICK_BYTES: usize = 2048;

/// A capsule whose signature is good.
pub(super) struct Authentic {
    pub signed: String,
    pub capsule: Capsule,
    pub to: String,
    pub blobs: Vec<Blob>,
}

struct Outgoing {
    posting: Posting,
    parent: Option<Familiar>,
    lease: Option<Uuid>,
    wait: Option<Period>,
}

impl Desk {
    pub(super) async fn send(&self, arguments: &Json, is_reply: bool) -> Result<Object> {
        let (arguments, is_quick) =
            (arguments.clone(), arguments.text().len() <= QUICK_BYTES && tokenizer::is_loaded());
        let prepare = move |desk: &Self| desk.prepare(&arguments, is_reply);
        let Outgoing { mut posting, parent, lease, wait } =
            if is_quick { prepare(self) } else { self.aside(prepare).await }?;
        let is_left_open =
            lease.is_none() && is_reply && parent.as_ref().is_some_and(|it| !it.filed.letter.is_settled());
        match posting.whole.0.authority.clone() {
            Some(ceiling) if self.gateway.store.would_queue(&posting)? => {
                posting.carried = Some(Box::pin(self.lend(ceiling, &posting, parent)).await?)
            }
            // Nothing is lent for a retry or a full inbox, and whatever changes meanwhile, it is not queued without.
            Some(_) => posting.bound = 0,
            None => {}
        }
        let id = posting.id;
        let sent = self.post(posting, lease).await?;
        match wait {
            Some(wait) => Box::pin(self.await_reply(id, wait, sent)).await,
            None => Ok(sent.with_some("note", is_left_open.then_some(LEFT_OPEN))),
        }
    }

    pub(super) async fn post(&self, posting: Posting, lease: Option<Uuid>) -> Result<Object> {
        let (id, to) = (posting.id, posting.recipient.clone());
        let (is_new, letter) = match self.order(Order::Post(posting.into(), lease)).await? {
            Done::Known(letter) => (false, letter),
            _ => (true, Letter::new(None)),
        };
        self.ring(&to);
        Ok(standing_of(id, &letter)
            .with("to", to.as_str())
            .with("queued", Json::of(&is_new))
            .with_some("note", (!is_new).then_some(SENT_BEFORE)))
    }

    pub(super) fn key_of(&self, sender: &str) -> Option<PublicKey> {
        self.setup.handoff.keys.get(sender).map(|key| key.0)
    }

    fn prepare(&self, arguments: &Json, is_reply: bool) -> Result<Outgoing> {
        let (authentic, reply_to, lease, wait) = if arguments.get("capsule").is_some() {
            let Sealed { to, capsule, blobs, reply_to, lease, wait } = decode(arguments)?;
            (self.verified(capsule, to, blobs)?, reply_to, lease, wait)
        } else {
            let draft @ Draft { reply_to, lease, wait, .. } = decode(arguments)?;
            (self.signed_in_its_name(draft)?, reply_to, lease, wait)
        };
        let chain = &authentic.capsule.chain;
        if chain.is_reply != is_reply || reply_to != chain.parent.filter(|_| is_reply) {
            return Err(Fault::Invalid.because("a reply, and only a reply, gives the `id` of what it answers"));
        }
        if lease.is_some() && chain.parent.is_none() || wait.is_some() && is_reply {
            return Err(
                Fault::Invalid.because("a `lease` is that of a parent, and only a task has a reply to `wait` for")
            );
        }
        self.checked(authentic).map(|(posting, parent)| Outgoing { posting, parent, lease, wait })
    }

    fn signed_in_its_name(&self, draft: Draft) -> Result<Authentic> {
        if self.key_of(&self.address).is_some() {
            return Err(Fault::Refused.because(format_args!(
                "{} has a key (handoff.keys), and must sign for itself (--sign)",
                self.address
            )));
        }
        let Composed { to, capsule, blobs } = self.compose_as(draft, Signer::Gateway)?;
        Ok(Authentic { signed: jws::sign(&capsule, &self.gateway.store.standing()?.key), capsule, to, blobs })
    }

    fn verified(&self, signed: String, to: String, blobs: Vec<Part>) -> Result<Authentic> {
        let unpinned = || Fault::Refused.because(format_args!("no key is pinned for {} (handoff.keys)", self.address));
        let capsule = Capsule::verify(&signed, self.key_of(&self.address).ok_or_else(unpinned)?)?;
        if capsule.from != self.address || capsule.signed_by != Signer::Sender {
            return Err(CapsuleError::Malformed("`from` must be its sender, and `signed_by` \"sender\"").into());
        }
        Ok(Authentic { signed, capsule, to, blobs: blobs.into_iter().map(Part::into_blob).collect::<Result<_>>()? })
    }

    /// What a capsule says of its chain, budget, class and content is what the gateway would have said.
    fn checked(&self, authentic: Authentic) -> Result<(Posting, Option<Familiar>)> {
        let Authentic { capsule, to, blobs, .. } = &authentic;
        capsule.check(to, self.setup.handoff.max_hops, Timestamp::now())?;
        let setting = self.setting(capsule.chain.parent, capsule.chain.is_reply, capsule.base)?;
        let (brought, mut class) = (BTreeMap::from_iter(blobs.iter().map(|blob| (blob.id, blob))), setting.least_class);
        for part in capsule.contents.parts() {
            let (found, its_class) = brought
                .get(&part.digest)
                .map_or_else(|| self.known(part.digest), |blob| Ok((Reference::from(*blob), class)))?;
            class = class.max(its_class);
            (found == *part).then_some(()).ok_or(CapsuleError::Malformed("a reference has the wrong size"))?;
        }
        let flaw = match &setting.parent {
            _ if capsule.chain != setting.chain => "its `chain` does not follow from its sender and its parent",
            _ if capsule.budget != setting.narrow(capsule.budget)? => "its `budget` leaves out a limit of its parent's",
            _ if capsule.class < class => "its `class` is below that of what its sender has read",
            Some(parent) if capsule.chain.is_reply && parent.filed.sender != *to => "a reply goes to whoever asked",
            _ => {
                let whole = capsule.clone().resolved(setting.base.as_ref().map(|base| &base.whole));
                let since = Timestamp::now().saturating_sub(RETRY_WINDOW).ok();
                let retries_since = since.filter(|_| whole.signed_by == Signer::Gateway);
                return Ok((Posting { retries_since, ..self.posting(authentic, whole)? }, setting.parent));
            }
        };
        Err(CapsuleError::Malformed(flaw).into())
    }

    pub(super) fn posting(
        &self,
        Authentic { signed, to, mut blobs, .. }: Authentic,
        whole: Capsule,
    ) -> Result<Posting> {
        let (id, text, settings) = (Capsule::id_of(&signed)?, Json::of(&whole), &self.setup.handoff);
        let sizes = BTreeMap::from_iter(whole.contents.parts().map(|part| (part.digest, part.bytes)));
        if sizes.values().sum::<u64>() > settings.content_bytes as u64 {
            let limit = settings.content_bytes;
            return Err(Fault::Refused
                .because(format_args!("the capsule refers to more than {limit} bytes (handoff.content_bytes)")));
        }
        if text.text().len() > counterfoil_core::capsule::MAX_BYTES {
            return Err(CapsuleError::TooLong.into());
        }
        blobs.retain(|blob| sizes.contains_key(&blob.id));
        let delivery = Delivery {
            digest: ContentId(Digest::of(&[text.text().as_bytes()])),
            bytes: text.text().len() as u64,
            tokens: tokenizer::count(text.text()) as u64,
            tokenizer: Tokenizer::O200k,
        };
        Ok(Posting {
            sender: whole.from.clone(),
            recipient: to,
            whole: (whole, text),
            carried: None,
            bound: settings.inbox,
            retries_since: None,
            id,
            signed,
            delivery,
            blobs,
        })
    }
}
