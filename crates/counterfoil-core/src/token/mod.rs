//! Tokens: who a caller is, and the most that it may reach.
//!
//! A token is a chain of links, each a JWS, joined by `~`. The gateway signs the first. Each later
//! one is signed by the holder of the link before it, or by the gateway.

mod dpop;
mod link;

use jiff::Timestamp;
use serde::Deserialize;
use uuid::Uuid;

pub use dpop::{PROOF_WINDOW, Proof, ProofError};
pub use link::{Effort, Holder, Link, check_agent_name};

use crate::budget::{Money, OtherCurrency, Purse};
use crate::digest::Digest;
use crate::json::{Ambiguity, Json};
use crate::jws::{self, Document, Envelope, JwsError};
use crate::keys::{PublicKey, SigningKey, VerifierKey};
use crate::rules::{Paths, Subject, Verdict};
use crate::terms::Charge;
use crate::text::clip;

const JOINT: &str = "~";
const BAD_NAME: TokenError = TokenError::Broken("an agent's name must be 1 to 128 bytes, with no control characters");

#[derive(Debug)]
pub struct Token {
    ancestors: Vec<Named>,
    last: Named,
    /// The gateway's keys that signed any of it.
    issuers: Vec<Uuid>,
}

#[derive(Debug)]
pub struct Named {
    pub id: Uuid,
    pub link: Link,
    digest: Digest,
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub bytes: usize,
    pub links: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the token is not valid here: {0}")]
    Invalid(#[from] JwsError),
    #[error("the token is not valid here: {0}")]
    Broken(&'static str),
    #[error("the token is for another gateway, {0}")]
    Audience(String),
    #[error("the token expired at {0}")]
    Expired(Timestamp),
    #[error("the token has been revoked")]
    Revoked,
    #[error("the token was signed by a key that has since been rotated out")]
    RotatedOut,
    #[error("the token may not be delegated")]
    NotDelegable,
    #[error("the token is longer than {0} bytes (limits.token_bytes)")]
    TooLong(usize),
    #[error("the token has more than {0} links (limits.token_links)")]
    TooDeep(usize),
    #[error(transparent)]
    Proof(#[from] ProofError),
}

/// Why a good token does not cover a call.
#[derive(Debug, PartialEq, Eq)]
pub enum Excess {
    /// With what the link that falls short does grant.
    Grants(String),
    /// With the models that it allows.
    Model(String),
    Ambiguous(Ambiguity),
}

impl Token {
    /// Checks what never changes about a token, so the result may be cached. Its time is checked on each use.
    pub fn verify(text: &str, keys: &[VerifierKey], bounds: Bounds) -> Result<Self, TokenError> {
        #[derive(Deserialize)]
        struct Addressed {
            aud: String,
        }
        bounds.check(text)?;
        let mut issuers = Vec::new();
        let token = Self::read(text, |envelope, parent| {
            let Addressed { aud } = envelope.read_as()?;
            if keys.iter().all(|key| key.name() != aud) {
                return Err(TokenError::Audience(clip(&aud, 64).into()));
            }
            if !parent.and_then(Link::holder).is_some_and(|holder| envelope.is_signed_by(holder)) {
                let issuer = keys.iter().rev().map(VerifierKey::key).find(|key| envelope.is_signed_by(*key));
                issuers.push(issuer.ok_or(JwsError::BadSignature)?.issuer_id());
            }
            Ok(())
        })?;
        issuers.dedup();
        Ok(Self { issuers, ..token })
    }

    /// For a holder, who has no key of the gateway's to check it with.
    pub fn read_unverified(text: &str) -> Result<Self, TokenError> {
        Self::read(text, |_, _| Ok(()))
    }

    /// A link's claims are compiled only after `check` has passed it.
    fn read(
        text: &str,
        mut check: impl FnMut(&Envelope, Option<&Link>) -> Result<(), TokenError>,
    ) -> Result<Self, TokenError> {
        let (mut links, count) = (Vec::<Named>::new(), text.split(JOINT).count());
        let mut effort = Effort::default();
        for part in text.split(JOINT) {
            let (envelope, parent) = (Envelope::open(part)?, links.last());
            match envelope.kind() {
                Link::ANCESTOR if links.len() + 1 == count => {
                    return Err(TokenError::Broken("its last link is missing"));
                }
                Link::ANCESTOR | Link::TYPE => check(&envelope, parent.map(|parent| &parent.link))?,
                _ => return Err(JwsError::WrongType.into()),
            }
            effort.add(&envelope.read_as()?)?;
            let (link, digest) = (envelope.read_as::<Link>()?, Digest::of(&[envelope.content.as_bytes()]));
            if link.parent != parent.map(|parent| parent.digest) {
                return Err(TokenError::Broken("a link does not follow the one before it"));
            }
            if parent.is_some_and(|parent| !parent.link.may_delegate) {
                return Err(TokenError::NotDelegable);
            }
            check_agent_name(&link.agent).or(Err(BAD_NAME))?;
            links.push(Named { id: digest.as_id(), link, digest });
        }
        Ok(Self { last: links.pop().ok_or(JwsError::Malformed)?, ancestors: links, issuers: Vec::new() })
    }

    /// A child of the token in `text`, signed by its holder's key or by the gateway's.
    /// What the child carries of its parent is of no use without it.
    pub fn delegate(text: &str, child: Link, key: &SigningKey, bounds: Bounds) -> Result<String, TokenError> {
        let parent = Self::read_unverified(text)?;
        if !parent.last.link.may_delegate {
            return Err(TokenError::NotDelegable);
        }
        check_agent_name(&child.agent).or(Err(BAD_NAME))?;
        let expires = child.expires.min(parent.expires());
        let child = jws::sign(&Link { parent: Some(parent.last.digest), expires, ..child }, key);
        let (earlier, last) = text.split_at(text.rfind(JOINT).map_or(0, |joint| joint + 1));
        let last = match parent.holder() {
            Some(_) => last.into(),
            None => Envelope::open(last)?.sign_again(Link::ANCESTOR, key),
        };
        let text = [earlier, &last, JOINT, &child].concat();
        bounds.check(&text).and(Self::read_unverified(&text)).map(|_| text)
    }

    pub fn id(&self) -> Uuid {
        self.last.id
    }

    /// The oldest first.
    pub fn links(&self) -> impl Iterator<Item = &Named> {
        self.ancestors.iter().chain([&self.last])
    }

    pub fn ancestors(&self) -> &[Named] {
        &self.ancestors
    }

    pub fn issuers(&self) -> &[Uuid] {
        &self.issuers
    }

    pub fn holder(&self) -> Option<PublicKey> {
        self.last.link.holder()
    }

    pub fn first(&self) -> &Named {
        self.ancestors.first().unwrap_or(&self.last)
    }

    /// Whether nobody could have come by it with a stolen token alone.
    pub fn is_bound_throughout(&self) -> bool {
        self.links().all(|named| named.link.holder.is_some())
    }

    pub fn last(&self) -> &Link {
        &self.last.link
    }

    pub fn expires(&self) -> Timestamp {
        self.ancestors.iter().map(|named| named.link.expires).fold(self.last.link.expires, Ord::min)
    }

    pub fn check_time(&self, now: Timestamp) -> Result<(), TokenError> {
        Some(self.expires()).filter(|expires| *expires <= now).map_or(Ok(()), |at| Err(TokenError::Expired(at)))
    }

    pub fn fixed_model(&self) -> Option<&str> {
        self.links().find_map(|named| named.link.fixed_model())
    }

    /// Whether some arguments could bring this within every link.
    pub fn could_cover(&self, subject: &Subject) -> bool {
        subject.needs_no_grant
            || self.links().all(|named| named.link.grants.iter().any(|grant| grant.could_name(subject)))
    }

    /// Without `arguments`, only the name is judged.
    pub fn check_grants(&self, subject: &Subject, arguments: Option<(&Json, &dyn Paths)>) -> Result<(), Excess> {
        'links: for Named { link, .. } in self.links().filter(|_| !subject.needs_no_grant) {
            for grant in &link.grants {
                let verdict = match arguments {
                    Some((arguments, paths)) => grant.judge(subject, arguments, paths).map_err(Excess::Ambiguous)?,
                    None => grant.names(subject),
                };
                if verdict == Verdict::Yes {
                    continue 'links;
                }
            }
            let grants: Vec<_> = link.grants.iter().map(|grant| grant.describe()).collect();
            return Err(Excess::Grants(if grants.is_empty() { "nothing".into() } else { grants.join(", and ") }));
        }
        Ok(())
    }

    pub fn check_model(&self, asserted: Option<&str>) -> Result<(), Excess> {
        let model = asserted.or_else(|| self.fixed_model());
        let mut allowed = self.links().filter_map(|named| named.link.models.as_ref());
        let unmet = allowed.find(|models| !model.is_some_and(|model| models.matches(model)));
        unmet.map_or(Ok(()), |models| Err(Excess::Model(models.to_string())))
    }

    /// A call is paid for by every link.
    pub fn charges(&self, price: Option<Money>, now: Timestamp) -> Result<Vec<Charge>, OtherCurrency> {
        let limited = self.links().filter(|named| !named.link.budget.is_unlimited());
        Ok(limited.map(|named| named.charges(price, now)).collect::<Result<Vec<_>, _>>()?.concat())
    }
}

impl Named {
    pub fn charges(&self, price: Option<Money>, now: Timestamp) -> Result<Vec<Charge>, OtherCurrency> {
        let Link { agent, expires, budget, .. } = &self.link;
        budget.charges(
            &Purse { id: &self.digest.0, name: &format!("the token of {agent}"), expires: *expires },
            price,
            now,
        )
    }
}

impl Bounds {
    fn check(self, text: &str) -> Result<(), TokenError> {
        match text.len() {
            bytes if bytes > self.bytes => Err(TokenError::TooLong(self.bytes)),
            _ if text.split(JOINT).count() > self.links => Err(TokenError::TooDeep(self.links)),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests;
