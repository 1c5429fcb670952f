//! One link of a token.

use jiff::Timestamp;
use regex::RegexBuilder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::TokenError;
use crate::budget::Budget;
use crate::digest::Digest;
use crate::jws::Document;
use crate::keys::PublicKey;
use crate::rules::{Globs, Scope};

const MAX_AGENT_NAME: usize = 128;
const MAX_GLOBS: usize = 1000;
const MAX_REGEXES: usize = 16;
const MAX_REGEX_BYTES: usize = 256 << 10;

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
    /// Its calls must be in this run, or in a descendant of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Uuid>,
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

/// Counts what a link's claims would have us compile, before we do. Their author may be any agent.
#[derive(Default)]
pub struct Effort {
    regexes: usize,
    globs: usize,
}

impl Effort {
    pub fn add(&mut self, claims: &Value) -> Result<(), TokenError> {
        let count = |globs: Option<&Value>| globs.map_or(0, |globs| globs.as_array().map_or(1, Vec::len));
        let is_small = |regex: &str| {
            !matches!(
                RegexBuilder::new(regex).size_limit(MAX_REGEX_BYTES).build(),
                Err(regex::Error::CompiledTooBig(_))
            )
        };
        self.globs += count(claims.get("models"));
        for grant in claims.get("grants").and_then(Value::as_array).into_iter().flatten() {
            self.globs +=
                ["tools", "resources", "prompts"].into_iter().map(|kind| count(grant.get(kind))).sum::<usize>();
            for constraint in grant.get("args").and_then(Value::as_object).into_iter().flat_map(|args| args.values()) {
                (self.globs, self.regexes) =
                    (self.globs + count(constraint.get("glob")), self.regexes + count(constraint.get("regex")));
                if self.regexes > MAX_REGEXES || !constraint.get("regex").and_then(Value::as_str).is_none_or(is_small) {
                    return Err(TokenError::Broken(
                        "it has more than 16 regexes, or one that compiles to over 256 KiB",
                    ));
                }
            }
        }
        if self.globs > MAX_GLOBS { Err(TokenError::Broken("it has more than 1,000 globs")) } else { Ok(()) }
    }
}

impl Link {
    /// The type of a link that is signed only as another's ancestor, and so is no token itself.
    pub const ANCESTOR: &'static str = "counterfoil-token-ancestor";

    pub fn holder(&self) -> Option<PublicKey> {
        self.holder.map(|holder| holder.jwk)
    }

    /// The model, if it allows only one.
    pub fn fixed_model(&self) -> Option<&str> {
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
