//! Proof of possession: RFC 9449, with a claim that binds the call.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::jws::{self, Document, Envelope, JwsError};
use crate::keys::{PublicKey, SigningKey};
use crate::terms::Ticket;

/// How far a proof's time may be from ours, either way.
pub const PROOF_WINDOW: SignedDuration = SignedDuration::from_mins(1);
const MAX_BYTES: usize = 8 << 10;

/// The RFC lets a proof have other claims, and none of them can grant anything.
#[derive(Debug, Serialize, Deserialize)]
pub struct Proof {
    jti: String,
    #[serde(rename = "htm")]
    pub method: String,
    #[serde(rename = "htu")]
    pub url: String,
    iat: serde_json::Number,
    ath: String,
    /// See [`crate::evidence::call_digest`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProofError {
    #[error("the token is bound to a key, and needs a DPoP proof")]
    Missing,
    #[error("a DPoP proof came with a token that is bound to no key")]
    Needless,
    #[error("the DPoP proof is not valid: {0}")]
    Invalid(#[from] JwsError),
    #[error("the DPoP proof {0}")]
    Wrong(&'static str),
}

impl Document for Proof {
    const TYPE: &'static str = "dpop+jwt";
}

impl Proof {
    /// Where there is no HTTP, this is its `htm`, and the token's audience is its `htu`.
    pub const WITHOUT_HTTP: &'static str = "MCP";

    pub fn sign(
        token: &str,
        method: &str,
        url: &str,
        call: Option<Digest>,
        id: String,
        now: Timestamp,
        key: &SigningKey,
    ) -> String {
        let (method, url, iat) = (method.into(), url.into(), now.as_second().into());
        jws::sign_showing_key(&Self { jti: id, method, url, iat, ath: hash_of(token), call }, key)
    }

    /// Checks all but where it was sent, which its receiver knows, and replay, for which it returns a ticket.
    pub fn verify(text: &str, token: &str, holder: PublicKey, now: Timestamp) -> Result<(Self, Ticket), ProofError> {
        let envelope = Envelope::open(
            Some(text).filter(|_| text.len() <= MAX_BYTES).ok_or(ProofError::Wrong("is longer than 8 KiB"))?,
        )?;
        if envelope.shown_key() != Some(holder) {
            return Err(ProofError::Wrong("does not show the key of the token's holder"));
        }
        let proof: Self = envelope.verify(holder)?;
        if proof.ath != hash_of(token) {
            return Err(ProofError::Wrong("is for another token (ath)"));
        }
        let made = proof.iat.as_f64().and_then(|seconds| Timestamp::from_second(seconds as i64).ok());
        let made = made.filter(|made| made.duration_since(now).abs() <= PROOF_WINDOW);
        let made = made.ok_or(ProofError::Wrong("was not made within a minute of now (iat)"))?;
        let id = Digest::of(&[b"proof\n", &holder.0, proof.jti.as_bytes()]).as_id();
        let expires = made.checked_add(PROOF_WINDOW).unwrap_or(Timestamp::MAX);
        Ok((proof, Ticket { id, kind: "DPoP proof", expires }))
    }
}

fn hash_of(token: &str) -> String {
    BASE64.encode(Digest::of(&[token.as_bytes()]).0)
}
