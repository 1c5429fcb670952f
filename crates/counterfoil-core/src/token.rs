//! Tokens: who a caller is, and the most that it may reach.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::jws::{self, Document, JwsError};
use crate::keys::VerifierKey;
use crate::rules::{Globs, Kind, Subject, Verdict};

/// A claim that we do not know may be a restriction, so it refuses the token.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    #[serde(rename = "jti")]
    pub id: Uuid,
    #[serde(rename = "sub")]
    pub agent: String,
    #[serde(rename = "exp", with = "jiff::fmt::serde::timestamp::second::required")]
    pub expires: Timestamp,
    pub tools: Globs,
    pub resources: Globs,
    pub prompts: Globs,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the token is not valid here: {0}")]
    Invalid(#[from] JwsError),
    #[error("the token expired at {0}")]
    Expired(Timestamp),
    #[error("the token is longer than {0} bytes (limits.token_bytes)")]
    TooLong(usize),
}

impl Document for Token {
    const TYPE: &'static str = "counterfoil-token";
}

impl Token {
    /// Checks what never changes about a token, so the result may be cached. Its time is checked on each use.
    pub fn verify(text: &str, key: &VerifierKey, max_bytes: usize) -> Result<Self, TokenError> {
        if text.len() > max_bytes {
            return Err(TokenError::TooLong(max_bytes));
        }
        Ok(jws::verify(text, key)?)
    }

    pub fn check_time(&self, now: Timestamp) -> Result<(), TokenError> {
        if now < self.expires { Ok(()) } else { Err(TokenError::Expired(self.expires)) }
    }

    pub fn grants(&self, kind: Kind) -> &Globs {
        match kind {
            Kind::Tool => &self.tools,
            Kind::Resource => &self.resources,
            Kind::Prompt => &self.prompts,
        }
    }

    pub fn covers(&self, subject: &Subject) -> bool {
        subject.matches(self.grants(subject.kind)) == Verdict::Yes
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::keys::test_key;

    #[derive(Serialize, Deserialize)]
    struct Claims<const IS_TOKEN: bool>(Value);

    impl<const IS_TOKEN: bool> Document for Claims<IS_TOKEN> {
        const TYPE: &'static str = if IS_TOKEN { Token::TYPE } else { "counterfoil-receipt" };
    }

    fn claims() -> Value {
        json!({"jti": Uuid::nil(), "sub": "ci", "exp": 100, "tools": ["git__*"], "resources": [], "prompts": []})
    }

    fn verify(text: &str) -> Result<Token, TokenError> {
        Token::verify(text, test_key(1).public(), 1000)
    }

    #[test]
    fn a_token_grants_what_it_names_until_it_expires() {
        let token = verify(&jws::sign(&Claims::<true>(claims()), &test_key(1))).unwrap();
        assert!(token.covers(&Subject::new(Kind::Tool, "git__log")));
        assert!(!token.covers(&Subject::new(Kind::Tool, "files__read")));
        assert!(!token.covers(&Subject::new(Kind::Prompt, "git__log")));
        assert_eq!(token.check_time(Timestamp::constant(99, 0)), Ok(()));
        assert_eq!(token.check_time(token.expires), Err(TokenError::Expired(token.expires)));
    }

    #[test]
    fn anything_else_is_refused() {
        let refusal = |text: String| verify(&text).unwrap_err();
        assert_eq!(refusal(jws::sign(&Claims::<true>(claims()), &test_key(2))), JwsError::BadSignature.into());
        assert_eq!(refusal(jws::sign(&Claims::<false>(claims()), &test_key(1))), JwsError::WrongType.into());
        assert_eq!(refusal("x".repeat(1001)), TokenError::TooLong(1000));
        let mut restricted = claims();
        restricted["max_calls"] = json!(1);
        let error = refusal(jws::sign(&Claims::<true>(restricted), &test_key(1)));
        assert!(error.to_string().contains("max_calls"), "{error}");
    }
}
