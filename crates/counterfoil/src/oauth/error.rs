//! What can go wrong, worded for the person who has to put it right. No message holds a token.

use std::path::PathBuf;

const MAX_QUOTED_CHARS: usize = 300;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{server} needs you to sign in; run `counterfoil login {server}`")]
    NotSignedIn { server: String },
    #[error("the sign-in to {server} has expired or was revoked; run `counterfoil login {server}`")]
    Expired { server: String },
    #[error(
        "the sign-in to {server} was not renewed ({reason}); check its `oauth` settings, \
         or run `counterfoil login {server}`"
    )]
    NotRenewed { server: String, reason: String },
    #[error("{server} wants more access for this (scopes: {scopes}); run `counterfoil login {server}`")]
    NeedsScopes { server: String, scopes: String },
    #[error(
        "{server} wants more access than its `oauth.scopes` allow (scopes: {scopes}); add to them, \
         then run `counterfoil login {server}`"
    )]
    ScopesNotAllowed { server: String, scopes: String },
    #[error(
        "{server} wants more access than its client is given (scopes: {scopes}); \
         grant that at the authorization server, then run `counterfoil login {server}`"
    )]
    ScopesNotGranted { server: String, scopes: String },
    #[error(
        "{server} now names the authorization server {found}, but its `oauth.client_id` was used with \
         {known}; if the move is expected, set `oauth.issuer` to the new one"
    )]
    IssuerChanged { server: String, known: String, found: String },
    #[error("the server names {offered} as its authorization server, but `oauth.issuer` is {configured}")]
    IssuerNotOffered { configured: String, offered: String },
    #[error(
        "{issuer} does not register clients by itself; register one there, \
         and set `oauth.client_id` and `oauth.callback_port`"
    )]
    NoClient { issuer: String },
    #[error("{0}")]
    Settings(&'static str),
    #[error("sign-in needs https, except with a server on this machine, so {url} is refused")]
    Insecure { url: String },
    #[error("{url} cannot be used for sign-in: {problem}")]
    Unusable { url: String, problem: String },
    #[error("{url} is unavailable ({cause}); try again later")]
    Unavailable { url: String, cause: String },
    #[error("the authorization server refused {request}: {code}{detail}")]
    Refused { request: &'static str, code: String, detail: String },
    #[error("the browser's reply does not show that it came from {issuer} (see `iss`), so it was not used")]
    ForeignReply { issuer: String },
    #[error("cannot listen for the browser on port {port} ({cause}); free it, or set `oauth.callback_port`")]
    Listen { port: u16, cause: String },
    #[error("the browser did not come back within {minutes} minutes; log in again")]
    TimedOut { minutes: u64 },
    #[error("cannot use the sign-in file {}: {cause}", path.display())]
    Storage { path: PathBuf, cause: String },
    #[error("the renewal of the sign-in was interrupted; try again")]
    Interrupted,
}

impl Error {
    pub(super) fn refused(request: &'static str, code: &str, description: Option<&str>) -> Self {
        let detail = description.map(|text| format!(" ({})", printable(text))).unwrap_or_default();
        Self::Refused { request, code: printable(code), detail }
    }

    pub(super) fn unusable(url: &url::Url, problem: impl AsRef<str>) -> Self {
        Self::Unusable { url: without_secrets(url), problem: printable(problem.as_ref()) }
    }
}

/// Text from outside, made fit for a terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().take(MAX_QUOTED_CHARS).map(|c| if c.is_ascii_graphic() { c } else { ' ' }).collect()
}

/// A URL without its user, query and fragment, where keys tend to be.
pub(super) fn without_secrets(url: &url::Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_cannot_drive_or_flood_the_terminal() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}"), "a [2J b ");
        assert_eq!(printable(&"x".repeat(10_000)).len(), MAX_QUOTED_CHARS);
    }

    #[test]
    fn urls_are_shown_without_keys() {
        let url = "https://me:pw@example.com:8443/mcp?key=k#f".parse().unwrap();
        assert_eq!(without_secrets(&url), "https://example.com:8443/mcp");
    }
}
