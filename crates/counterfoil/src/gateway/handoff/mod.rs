//! Handoffs, for one caller in one run.

mod authority;
mod composing;
mod receiving;
mod sending;
mod tool;
mod transfer;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use counterfoil_core::capsule::{self, Capsule};
use counterfoil_core::content::{self, ContentId};
use counterfoil_core::inbox::{Change, InboxError};
use counterfoil_core::json::{Json, Object};
use counterfoil_core::plan::Class;
use counterfoil_core::run::Exposure;
use counterfoil_core::text::clip;
use counterfoil_store::{Done, Durability, Filed, Order};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

pub use self::receiving::summary;
use super::setup::Setup;
use super::{Caller, Gateway};
use crate::handoff::{Extension, Fault, Fetch, HandoffError, Held, Listing, Named, Operation, Return};
use crate::runs::Live;

type Result<T> = std::result::Result<T, HandoffError>;

#[derive(Clone)]
pub struct Desk {
    gateway: Arc<Gateway>,
    setup: Arc<Setup>,
    caller: Caller,
    address: String,
    run: Arc<Live>,
    durability: Durability,
}

/// A capsule that the caller is a party to.
struct Familiar {
    filed: Filed,
    whole: Capsule,
}

/// Wake those that wait on an inbox in this process. Inboxes share them, so a ring is only a hint.
#[derive(Default)]
pub struct Bells([Notify; 32], RandomState);

impl Bells {
    fn of(&self, recipient: &str) -> Option<&Notify> {
        self.0.get(self.1.hash_one(recipient) as usize % self.0.len())
    }
}

impl Gateway {
    /// Whether agents can reach them.
    pub fn has_inboxes(&self) -> bool {
        self.setup().has_handoff_tools()
    }

    /// For the owner, acting as this agent. It passes no rules, as the owner writes them; all others call the tools.
    pub async fn desk(self: &Arc<Self>, caller: Caller) -> Result<Desk> {
        let run = self.run_for(&caller, self.innermost_tie(&caller), &self.edition(), &*self.store.standing()?).await?;
        Ok(Desk::new(self, caller, run, Durability::Flushed))
    }
}

impl Desk {
    fn new(gateway: &Arc<Gateway>, caller: Caller, run: Arc<Live>, durability: Durability) -> Self {
        Self {
            gateway: gateway.clone(),
            setup: gateway.setup(),
            address: capsule::address(&caller.agents),
            caller,
            run,
            durability,
        }
    }

    pub async fn perform(&self, operation: Operation, arguments: &Json) -> Result<Object> {
        let (id, change) = match operation {
            Operation::Send | Operation::Reply => return self.send(arguments, operation == Operation::Reply).await,
            Operation::Take => return self.take(decode(arguments)?).await,
            Operation::List => return self.list(decode::<Listing>(arguments)?.dead).await,
            Operation::Show => return self.show(decode::<Named>(arguments)?.id).await,
            Operation::Fetch => return self.fetch(decode::<Fetch>(arguments)?.digest).await,
            Operation::Ack => decode(arguments).map(|Held { id, lease }| (id, Change::Ack { lease }))?,
            Operation::Nack => {
                let Return { id, lease, reason, quarantine } = decode(arguments)?;
                let reason = reason.map(|reason| clip(&reason, 1000).into());
                (id, Change::Nack { lease, reason, quarantines: quarantine == Some(true) })
            }
            Operation::Extend => {
                let Extension { id, lease, lease_time } = decode(arguments)?;
                (id, Change::Extend(receiving::lease_for(lease, lease_time)))
            }
            Operation::Requeue => (decode::<Named>(arguments)?.id, Change::Requeue),
            Operation::Drop => (decode::<Named>(arguments)?.id, Change::Drop),
        };
        self.change(id, change).await
    }

    /// For the owner: the desk of whoever was last sent this capsule.
    pub fn of_recipient(self, id: ContentId) -> Result<Self> {
        let newest = self.gateway.store.capsules(id)?.into_iter().next();
        Ok(Self { address: newest.ok_or(InboxError::Unknown(id))?.recipient, ..self })
    }

    async fn order(&self, order: Order) -> Result<Done> {
        // Nothing else in such a call waits, so without this each would seem alone, and pay for a flush of its own.
        tokio::task::yield_now().await;
        let (store, is_alone) = (&self.gateway.store, self.gateway.is_alone());
        match store.order(&self.address, order, Timestamp::now(), self.durability, is_alone).await? {
            Done::Refused(refusal) => Err(refusal.into()),
            done => Ok(done),
        }
    }

    fn ring(&self, recipient: &str) {
        self.gateway.bells.of(recipient).into_iter().for_each(Notify::notify_waiters);
    }

    /// The copy that it was sent, before one that it sent.
    fn filed(&self, id: ContentId) -> Result<Filed> {
        let copies = self.gateway.store.capsules(id)?.into_iter();
        let own = copies.filter(|filed| filed.recipient == self.address || filed.sender == self.address);
        Ok(own.min_by_key(|filed| filed.recipient != self.address).ok_or(InboxError::Unknown(id))?)
    }

    fn familiar(&self, id: ContentId) -> Result<Familiar> {
        let filed = self.filed(id)?;
        let whole = filed.intact().and_then(|(text, _)| text.decode());
        Ok(Familiar {
            whole: whole.ok_or_else(|| Fault::Conflict.because(format_args!("the capsule {id} is damaged")))?,
            filed,
        })
    }

    /// The class of what its run has read.
    fn class(&self) -> Result<Class> {
        Ok(self.gateway.exposure(&self.run.run, &self.gateway.store.standing()?)?.class)
    }

    /// Before it is shown anything of that class.
    async fn expose(&self, class: Class, source: &str) -> Result<()> {
        Ok(self.gateway.expose(&self.run, self.caller.agent(), Exposure { class, source: source.into() }).await?)
    }

    /// Hashing, signing and counting would hold up every other call.
    async fn aside<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        let desk = self.clone();
        self.gateway.blocking(move |_| work(&desk)).await
    }
}

fn decode<T: DeserializeOwned>(arguments: &Json) -> Result<T> {
    let given = arguments.as_object().map_or_else(|| arguments.clone(), |all| all.without_nulls().into());
    content::decode(given.text().as_bytes()).map_err(|cause| Fault::Invalid.because(cause))
}
