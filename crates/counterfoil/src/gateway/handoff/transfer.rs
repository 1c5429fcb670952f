//! Takes capsules to and from other gateways.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil_core::capsule::{Capsule, CapsuleError, Parcel, Reference, Signer};
use counterfoil_core::content::{Blob, ContentId};
use counterfoil_core::json::Object;
use counterfoil_core::jws::{self, Document, Envelope};
use counterfoil_core::keys::PublicKey;
use jiff::Timestamp;

use super::sending::Authentic;
use super::{Desk, Familiar, Result};
use crate::handoff::{Fault, Part};

impl Desk {
    /// A capsule of the caller's, with its bases and its content, signed by the gateway.
    pub fn export(&self, id: ContentId) -> Result<String> {
        let (store, Familiar { filed, whole }) = (&self.gateway.store, self.familiar(id)?);
        let (key, missing) =
            (&store.standing()?.key, |id| Fault::Unknown.because(format_args!("{id} has been erased or damaged")));
        let capsule = Capsule::read_unverified(&filed.signed)?;
        if capsule.from != filed.sender {
            return Err(Fault::Refused.because("a capsule can be exported only by the gateway that it was sent on"));
        }
        let (mut wanted, mut bases) = (capsule.base, Vec::new());
        while let Some(id) = wanted {
            let base = store.capsules(id)?.pop().ok_or_else(|| missing(id))?.signed;
            wanted = Capsule::read_unverified(&base)?.base;
            bases.push(base);
        }
        let encoded = |id| Ok(BASE64_STANDARD.encode(store.blob(id)?.ok_or_else(|| missing(id))?.bytes));
        let digests = BTreeSet::from_iter(whole.contents.parts().map(|part| part.digest));
        let blobs = digests.into_iter().map(encoded).collect::<Result<_>>()?;
        // The key may have been rotated since.
        let capsule = match capsule.signed_by {
            Signer::Gateway => {
                Envelope::open(&filed.signed).map_err(CapsuleError::from)?.sign_again(Capsule::TYPE, key)
            }
            Signer::Sender => filed.signed,
        };
        Ok(jws::sign(&Parcel { to: filed.recipient, capsule, bases, blobs }, key))
    }

    /// Its sender is `NAME@GATEWAY` here, so that no other gateway can speak for an agent of ours.
    pub async fn import(&self, signed: &str) -> Result<Object> {
        let (mut parcel, name, key) = self.open_parcel(signed)?;
        let sender = format!("{}@{name}", Capsule::read_unverified(&parcel.capsule)?.from);
        let (key, signer) = self.key_of(&sender).map_or((key, Signer::Gateway), |own| (own, Signer::Sender));
        let advised = |error| {
            Fault::Refused.because(format_args!("{error}; if {sender} signs for itself, its key goes in handoff.keys"))
        };
        let capsule = Capsule::verify(&parcel.capsule, key).map_err(advised)?;
        capsule.check(&parcel.to, self.setup.handoff.max_hops, Timestamp::now())?;

        let blobs: Vec<Blob> =
            parcel.blobs.drain(..).map(|base64| Part::Bytes { base64 }.into_blob()).collect::<Result<_>>()?;
        let (whole, brought) = (parcel.resolve(capsule.clone())?, Vec::from_iter(blobs.iter().map(Reference::from)));
        let to = parcel.to.rsplit_once('@').map_or(&*parcel.to, |(name, _)| name).to_owned();
        let asked = capsule
            .chain
            .parent
            .filter(|_| capsule.chain.is_reply)
            .map(|id| self.gateway.store.capsules(id))
            .transpose()?;
        let flaw = match asked {
            _ if capsule.signed_by != signer => "its `signed_by` is not who signed it",
            _ if capsule.authority.is_some() => "its `authority` is good only on the gateway that lent it",
            _ if !whole.contents.parts().all(|part| brought.contains(part)) => "some of its content is not with it",
            Some(copies) if !copies.iter().any(|it| it.sender == to && it.recipient == sender) => {
                "it replies to nothing that was sent to its sender, as NAME@GATEWAY"
            }
            _ => {
                let authentic = Authentic { signed: parcel.capsule, capsule, to, blobs };
                return self.post(self.posting(authentic, Capsule { from: sender, ..whole })?, None).await;
            }
        };
        Err(CapsuleError::Malformed(flaw).into())
    }

    fn open_parcel(&self, signed: &str) -> Result<(Parcel, &str, PublicKey)> {
        let envelope = Envelope::open(signed).map_err(CapsuleError::from)?;
        let mut trusted = self.setup.handoff.gateways.iter().map(|(name, key)| (name, key.0.key()));
        let untrusted =
            || Fault::Refused.because("no gateway in handoff.gateways signed this export, or it has been altered");
        let (name, key) = trusted.find(|(_, key)| envelope.is_signed_by(*key)).ok_or_else(untrusted)?;
        Ok((envelope.read().map_err(CapsuleError::from)?, name, key))
    }
}
