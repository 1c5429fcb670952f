//! What a server says in `WWW-Authenticate` when it turns a request away (RFC 6750, RFC 9728).

use std::collections::BTreeSet;

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;
use http_auth::ChallengeParser;
use url::Url;

#[derive(Debug, Default, PartialEq)]
pub struct Challenge {
    pub resource_metadata: Option<Url>,
    pub scopes: Scopes,
    /// The token is good but allows too little, so refreshing it would not help.
    pub insufficient_scope: bool,
}

pub type Scopes = BTreeSet<String>;

impl Challenge {
    /// Reads the first Bearer challenge. Without one the result is empty, and discovery goes by
    /// the well-known addresses.
    pub fn parse(headers: &HeaderMap) -> Self {
        let bearer = headers
            .get_all(WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| ChallengeParser::new(value).flatten())
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("Bearer"));
        let parameter = |wanted: &str| {
            let (_, value) = bearer.as_ref()?.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };
        Self {
            resource_metadata: parameter("resource_metadata").and_then(|url| url.parse().ok()),
            scopes: parameter("scope").unwrap_or_default().split_whitespace().map(str::to_owned).collect(),
            insufficient_scope: parameter("error").is_some_and(|error| error == "insufficient_scope"),
        }
    }
}

/// The value of a `scope` parameter, which is left out rather than sent empty.
pub fn scope_parameter(scopes: &Scopes) -> Option<String> {
    (!scopes.is_empty()).then(|| scopes.iter().map(String::as_str).collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(values: &[&str]) -> Challenge {
        Challenge::parse(&values.iter().map(|value| (WWW_AUTHENTICATE, value.parse().unwrap())).collect())
    }

    #[test]
    fn finds_the_bearer_challenge_among_others() {
        let challenge = parse(&[
            "Negotiate YII=",
            r#"Basic scope="no", bearer realm="a, scope=\"b\"", Scope="write read", error=insufficient_scope, resource_metadata="https://a.example/m""#,
        ]);
        assert_eq!(scope_parameter(&challenge.scopes).unwrap(), "read write");
        assert_eq!(challenge.resource_metadata.unwrap().as_str(), "https://a.example/m");
        assert!(challenge.insufficient_scope);
    }

    #[test]
    fn a_missing_or_broken_challenge_is_empty() {
        for values in [&[][..], &["Bearer"], &["Bearer scope=\"open"], &["Bearer resource_metadata=\"/m\""]] {
            assert_eq!(parse(values), Challenge::default());
        }
    }
}
