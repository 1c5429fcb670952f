//! Makes a capsule from a draft.

use std::collections::BTreeMap;

use counterfoil_core::capsule::{Account, Capsule, Chain, Contents, Reference, Signer};
use counterfoil_core::content::{Blob, ContentId};
use counterfoil_core::json::Json;
use counterfoil_core::plan::Class;
use jiff::Timestamp;

use super::{Desk, Familiar, Result, decode};
use crate::handoff::{Draft, Fault, HandoffError, Part};

/// A capsule that has yet to be signed.
pub struct Composed {
    pub to: String,
    pub capsule: Capsule,
    pub blobs: Vec<Blob>,
}

/// What a capsule of the caller's must agree with.
pub(super) struct Setting {
    pub parent: Option<Familiar>,
    pub base: Option<Familiar>,
    pub chain: Chain,
    pub least_class: Class,
}

impl Desk {
    /// For a sender that is to sign it. Nothing is sent.
    pub fn compose(&self, draft: &Json) -> Result<Composed> {
        self.compose_as(decode(draft)?, Signer::Sender)
    }

    pub(super) fn compose_as(&self, draft: Draft, signed_by: Signer) -> Result<Composed> {
        let Draft { notes, files, evidence, reply_to, .. } = draft;
        if reply_to.is_some() && draft.parent.is_some() {
            return Err(Fault::Invalid.because("a reply's parent is what it answers, so leave out `parent`"));
        }
        let setting = self.setting(reply_to.or(draft.parent), reply_to.is_some(), draft.base)?;
        let asker = setting.parent.as_ref().filter(|_| reply_to.is_some()).map(|parent| parent.filed.sender.clone());
        let to = draft.to.or(asker).ok_or_else(|| Fault::Invalid.because("missing field `to`"))?;

        let (mut blobs, mut class) = (BTreeMap::new(), draft.class.unwrap_or_default().max(setting.least_class));
        let refer = |part| {
            if let Part::Known { digest } = part {
                let (reference, its_class) = self.known(digest)?;
                class = class.max(its_class);
                return Ok(reference);
            }
            let blob = part.into_blob()?;
            Ok::<_, HandoffError>(Reference::from(&*blobs.entry(blob.id).or_insert(blob)))
        };
        let contents = Contents { notes, files, evidence }.try_map(refer)?;
        let contents = contents.beyond(setting.base.as_ref().map_or(&Contents::default(), |base| &base.whole.contents));
        let capsule = Capsule {
            schema: Default::default(),
            from: self.address.clone(),
            recipients: draft.recipients.into_iter().chain([to.clone()]).collect(),
            task: draft.task,
            base: draft.base,
            budget: setting.narrow(draft.budget.unwrap_or_default())?,
            authority: draft.authority,
            expires: draft.ttl.map(|ttl| ttl.after(Timestamp::now())),
            chain: setting.chain,
            nonce: draft.nonce,
            signed_by,
            contents,
            class,
        };
        Ok(Composed { to, capsule, blobs: blobs.into_values().collect() })
    }

    pub(super) fn setting(
        &self,
        parent: Option<ContentId>,
        is_reply: bool,
        base: Option<ContentId>,
    ) -> Result<Setting> {
        let (parent, base) =
            (parent.map(|id| self.familiar(id)).transpose()?, base.map(|id| self.familiar(id)).transpose()?);
        let chain = match &parent {
            Some(Familiar { filed, whole })
                if is_reply && (filed.recipient != self.address || whole.chain.is_reply) =>
            {
                return Err(Fault::Refused.because("only a task can be replied to, and only by its recipient"));
            }
            Some(Familiar { filed, whole }) => whole.chain.after(filed.id, is_reply),
            None => Chain::begun_by(&self.address, self.caller.first_agent()),
        };
        let least_class = parent.iter().chain(&base).map(|it| it.whole.class).fold(self.class()?, Ord::max);
        Ok(Setting { parent, base, chain, least_class })
    }

    /// Content that the caller has from some capsule.
    pub(super) fn known(&self, digest: ContentId) -> Result<(Reference, Class)> {
        let unknown = || Fault::Unknown.because(format_args!("no capsule of this agent's has the content {digest}"));
        let (_, bytes, class) = self.gateway.store.enclosure(&digest.0.0, &self.address)?.ok_or_else(unknown)?;
        Ok((Reference { digest, bytes }, class))
    }
}

impl Setting {
    pub fn narrow(&self, account: Account) -> Result<Account> {
        Ok(account.within(self.parent.as_ref().map(|parent| parent.whole.budget.left).unwrap_or_default())?)
    }
}
