//! The requests of a sign-in, each bounded in where it may go, how long it takes and how much it reads.

use std::time::Duration;

use http::header::ACCEPT;
use http::{Method, StatusCode};
use reqwest::redirect::Policy;
use reqwest::{RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::{Host, Url};

use super::challenge::Challenge;
use super::error::{Error, printable, without_secrets};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 3;

#[derive(Clone, Copy)]
pub struct Web {
    /// Only a server on this machine may send us to plain http, or a remote one could aim our
    /// requests at local services.
    server_is_local: bool,
}

/// An answer that is not a passing failure.
pub struct Answer {
    pub status: StatusCode,
    /// `Null` unless the body is JSON.
    pub body: Value,
}

impl Web {
    pub fn for_server(url: &Url) -> Self {
        Self { server_is_local: is_loopback(url) }
    }

    pub fn check(self, url: &Url) -> Result<(), Error> {
        match url.scheme() {
            "https" => Ok(()),
            "http" if self.server_is_local && is_loopback(url) => Ok(()),
            _ => Err(Error::Insecure { url: printable(&without_secrets(url)) }),
        }
    }

    /// Sends the MCP server a request without a token, to hear its challenge, if it has one.
    pub async fn probe(self, url: &Url) -> Result<Option<Challenge>, Error> {
        let request = self
            .request(Method::POST, url, self.checked_redirects())?
            .header(ACCEPT, "application/json, text/event-stream")
            .json(&json!({"jsonrpc": "2.0", "id": 0, "method": "ping"}));
        let response = send(request, url).await?;
        Ok((response.status() == StatusCode::UNAUTHORIZED).then(|| Challenge::parse(response.headers())))
    }

    /// The first of `urls` to hold a JSON object. Many hosts answer an unknown path with a page or
    /// a 401, so those count as absent too.
    pub async fn first_document<T: DeserializeOwned>(self, urls: Vec<Url>) -> Result<Option<(Url, T)>, Error> {
        for url in urls {
            let request = self.request(Method::GET, &url, self.checked_redirects())?;
            let answer = exchange(request, &url).await?;
            if answer.status.is_success() && answer.body.is_object() {
                let document = T::deserialize(answer.body).map_err(|error| Error::unusable(&url, error.to_string()))?;
                return Ok(Some((url, document)));
            }
        }
        Ok(None)
    }

    /// Never follows a redirect, which would carry credentials along.
    pub async fn post(self, url: &Url, fill: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Result<Answer, Error> {
        exchange(fill(self.request(Method::POST, url, Policy::none())?), url).await
    }

    /// These requests are rare, so each gets a client that suits its address.
    fn request(self, method: Method, url: &Url, redirects: Policy) -> Result<RequestBuilder, Error> {
        self.check(url)?;
        let mut client = reqwest::Client::builder()
            .user_agent(concat!("counterfoil/", env!("CARGO_PKG_VERSION")))
            .timeout(TIMEOUT)
            .referer(false)
            .redirect(redirects);
        if is_loopback(url) {
            client = client.no_proxy();
        }
        Ok(client.build().map_err(|error| unavailable(url, error))?.request(method, url.clone()))
    }

    fn checked_redirects(self) -> Policy {
        Policy::custom(move |attempt| match self.check(attempt.url()) {
            Ok(()) if attempt.previous().len() <= MAX_REDIRECTS => attempt.follow(),
            _ => attempt.stop(),
        })
    }
}

impl Answer {
    /// Reads the answer to `request`, or the OAuth error that came instead, with `secrets` struck
    /// out: some servers quote what they refuse.
    pub fn read<T: DeserializeOwned>(self, request: &'static str, url: &Url, secrets: &[&str]) -> Result<T, Error> {
        let text = |key| {
            let text = self.body.get(key)?.as_str()?.to_owned();
            let secrets = secrets.iter().filter(|secret| !secret.is_empty());
            Some(secrets.fold(text, |text, secret| text.replace(secret, "<hidden>")))
        };
        // Looked for whatever the status, since some servers send their errors with 200.
        if let Some(code) = text("error") {
            return Err(Error::refused(request, &code, text("error_description").as_deref()));
        }
        if !self.status.is_success() {
            return Err(Error::unusable(url, format!("it answered {request} with {}", self.status)));
        }
        // The parser's own message could quote a token.
        T::deserialize(self.body).map_err(|_| Error::unusable(url, format!("its answer to {request} is malformed")))
    }
}

async fn exchange(request: RequestBuilder, url: &Url) -> Result<Answer, Error> {
    let mut response = send(request.header(ACCEPT, "application/json"), url).await?;
    let status = response.status();
    if status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) {
        return Err(Error::Unavailable { url: without_secrets(url), cause: status.to_string() });
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| unavailable(url, error))? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(Error::unusable(url, format!("its answer is over {MAX_BODY_BYTES} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Answer { status, body: serde_json::from_slice(&body).unwrap_or_default() })
}

async fn send(request: RequestBuilder, url: &Url) -> Result<Response, Error> {
    request.send().await.map_err(|error| unavailable(url, error))
}

fn unavailable(url: &Url, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let mut root: &dyn std::error::Error = &error;
    while let Some(source) = root.source() {
        root = source;
    }
    Error::Unavailable { url: without_secrets(url), cause: printable(&root.to_string()) }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permits(server: &str, url: &str) -> bool {
        Web::for_server(&server.parse().unwrap()).check(&url.parse().unwrap()).is_ok()
    }

    #[test]
    fn plain_http_stays_on_this_machine() {
        assert!(permits("https://mcp.example", "https://auth.example"));
        assert!(permits("http://localhost:1", "http://[::1]:2"));
        assert!(!permits("http://localhost:1", "http://localhost.example"));
        assert!(!permits("http://localhost:1", "file:///etc/hosts"));
        assert!(!permits("https://mcp.example", "http://127.0.0.1:2"));
        assert!(!permits("http://mcp.example", "http://mcp.example"));
    }

    #[test]
    fn errors_quote_no_secret() {
        let read = |body| {
            let url = "https://auth.example/token".parse().unwrap();
            let answer = Answer { status: StatusCode::OK, body };
            answer.read::<u8>("the refresh", &url, &["s3cret"]).unwrap_err().to_string()
        };
        assert_eq!(
            read(json!({"error": "invalid_grant", "error_description": "unknown: s3cret"})),
            "the authorization server refused the refresh: invalid_grant (unknown: <hidden>)"
        );
        assert!(!read(json!("a-new-token")).contains("a-new-token"));
    }
}
