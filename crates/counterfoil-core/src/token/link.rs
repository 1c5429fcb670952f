//! One link of a token.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::digest::Digest;
use crate::jws::Document;
use crate::keys::PublicKey;
use crate::rules::{Globs, Scope};

const MAX_AGENT_NAME: usize = 128;

/// A claim that we do not know may be a restriction, so it refuses the token.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    /// Keeps two links that say the same from being one.
    #[serde(rename = "jti")]
    pub salt: String,
    /// The digest of the encoded claims of the link before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Digest>,
    #[serde(rename = "sub")]
    pub agent: String,
    /// The name of the gateway's log.
    #[serde(rename = "aud")]
    pub audience: String,
    #[serde(rename = "exp", with = "jiff::fmt::serde::timestamp::second::required")]
    pub expires: Timestamp,
    /// Without one, whoever bears the token may use it.
    #[serde(rename = "cnf", skip_serializing_if = "Option::is_none")]
    pub holder: Option<Holder>,
    /// A call must be within one of these.
    pub grants: Vec<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Globs>,
    #[serde(default, skip_serializing_if = "Budget::is_unlimited")]
    pub budget: Budget,
    #[serde(default, rename = "delegate")]
    pub may_delegate: bool,
}

/// RFC 7800.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Holder {
    pub jwk: PublicKey,
}

impl Document for Link {
    const TYPE: &'static str = "counterfoil-token";
}

impl Link {
    /// The type of a link that is signed only as another's ancestor, and so is no token itself.
    pub const ANCESTOR: &'static str = "counterfoil-token-ancestor";

    pub fn holder(&self) -> Option<PublicKey> {
        self.holder.map(|holder| holder.jwk)
    }

    /// The model, if it allows only one.
    pub(super) fn fixed_model(&self) -> Option<&str> {
        match self.models.as_ref()?.patterns() {
            [only] if globset::escape(only) == *only => Some(only),
            _ => None,
        }
    }
}

pub fn check_agent_name(name: &str) -> Result<String, String> {
    let is_valid = (1..=MAX_AGENT_NAME).contains(&name.len()) && !name.contains(char::is_control);
    is_valid.then(|| name.into()).ok_or(format!("a name is 1 to {MAX_AGENT_NAME} bytes, with no control characters"))
}
