//! A finished sign-in: the tokens, where they came from, and when they need replacing.

use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::challenge::Scopes;
use super::client::Client;

/// A token is replaced this long before it expires, or a fifth of its life if that is less.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Session {
    pub account: Account,
    pub tokens: Tokens,
}

/// All that it takes to ask for tokens again. A refresh goes by this and not by what the MCP
/// server says today, so the refresh token returns only to its issuer.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Account {
    pub settings_fingerprint: String,
    pub issuer: String,
    pub token_endpoint: Url,
    pub revocation_endpoint: Option<Url>,
    pub resource: String,
    pub client: Client,
    /// As asked for. The issuer may have granted fewer.
    pub scopes: Scopes,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    lifetime: Option<Lifetime>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
struct Lifetime {
    renew_at: Timestamp,
    expires_at: Timestamp,
}

#[derive(Deserialize)]
pub struct TokenResponse {
    access_token: String,
    token_type: Option<String>,
    refresh_token: Option<String>,
    /// A number, or from some servers a string.
    #[serde(default)]
    expires_in: Value,
}

/// An access token, ready to send.
#[derive(Clone)]
pub struct Bearer {
    pub header: HeaderValue,
    lifetime: Option<Lifetime>,
    renewable: bool,
}

impl Tokens {
    /// `None` unless the response holds a bearer token that fits in a header.
    pub fn new(response: TokenResponse, asked_at: Timestamp) -> Option<Self> {
        let is_bearer = response.token_type.is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"));
        let seconds = response.expires_in.as_f64().or_else(|| response.expires_in.as_str()?.parse().ok());
        let tokens = Self {
            access: response.access_token,
            refresh: response.refresh_token.filter(|token| !token.is_empty()),
            lifetime: seconds.and_then(|seconds| Lifetime::new(asked_at, seconds)),
        };
        (is_bearer && !tokens.access.is_empty() && tokens.bearer(false).is_some()).then_some(tokens)
    }

    /// `renewable` says that a new token can be had without the user.
    pub fn bearer(&self, renewable: bool) -> Option<Bearer> {
        let mut header = HeaderValue::try_from(format!("Bearer {}", self.access)).ok()?;
        header.set_sensitive(true);
        Some(Bearer { header, lifetime: self.lifetime, renewable })
    }
}

impl Lifetime {
    fn new(start: Timestamp, seconds: f64) -> Option<Self> {
        let length = SignedDuration::try_from_secs_f64(seconds).ok().filter(|length| length.is_positive())?;
        let expires_at = start.checked_add(length).ok()?;
        Some(Self { renew_at: expires_at.checked_sub(RENEWAL_MARGIN.min(length / 5)).ok()?, expires_at })
    }
}

impl Bearer {
    /// A token that we cannot replace is never due: it is sent until the server rejects it.
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.renewable && self.lifetime.is_some_and(|lifetime| lifetime.renew_at <= now)
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.lifetime.is_some_and(|lifetime| lifetime.expires_at <= now)
    }

    /// After a failed renewal, so that calls do not wait on the issuer while the token still works.
    pub fn postpone_renewal(&mut self) {
        if let Some(lifetime) = &mut self.lifetime {
            lifetime.renew_at = lifetime.expires_at;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn tokens(response: Value) -> Option<Tokens> {
        Tokens::new(serde_json::from_value(response).unwrap(), at(0))
    }

    fn lasting(expires_in: Value) -> Tokens {
        tokens(json!({"access_token": "t", "token_type": "bearer", "expires_in": expires_in})).unwrap()
    }

    #[test]
    fn a_token_is_due_shortly_before_it_expires() {
        for (expires_in, due) in [(json!(3600), 3540), (json!("3600"), 3540), (json!(10.0), 8)] {
            let bearer = lasting(expires_in).bearer(true).unwrap();
            assert!(!bearer.is_due(at(due - 1)) && bearer.is_due(at(due)) && !bearer.is_expired(at(due)));
        }
    }

    #[test]
    fn a_postponed_renewal_is_due_at_expiry() {
        let mut bearer = lasting(json!(3600)).bearer(true).unwrap();
        bearer.postpone_renewal();
        assert!(!bearer.is_due(at(3599)) && bearer.is_due(at(3600)));
    }

    #[test]
    fn without_a_usable_lifetime_or_a_way_to_renew_it_is_never_due() {
        for expires_in in [json!(null), json!(0), json!(-5), json!("soon"), json!("NaN"), json!(u64::MAX)] {
            assert!(!lasting(expires_in).bearer(true).unwrap().is_due(Timestamp::MAX));
        }
        assert!(!lasting(json!(10)).bearer(false).unwrap().is_due(Timestamp::MAX));
    }

    #[test]
    fn only_bearer_tokens_that_fit_a_header_are_taken() {
        assert!(tokens(json!({"access_token": "t", "token_type": "DPoP"})).is_none());
        assert!(tokens(json!({"access_token": "t\r\nHost: elsewhere"})).is_none());
        assert!(tokens(json!({"access_token": ""})).is_none());
    }

    #[test]
    fn the_header_is_hidden_from_debug_output() {
        assert!(lasting(json!(10)).bearer(true).unwrap().header.is_sensitive());
    }
}
