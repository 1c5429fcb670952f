//! A remote server's address and credentials. Nothing of the caller's is ever added to them.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, Method, StatusCode};
use reqwest::{Response, redirect, retry};
use url::Url;

use crate::config::Address;
use crate::oauth::{self, SignIn};
use crate::target::{Failure, Host};

/// Node and uvicorn close an idle connection after five seconds, and a call sent just then would be lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Endpoint {
    pub url: Url,
    client: reqwest::Client,
    /// Absent if the config gives the credentials itself.
    sign_in: Option<SignIn>,
}

impl Endpoint {
    pub fn new(name: &str, remote: Address, settings: oauth::Settings, host: &Host) -> Result<Self, Failure> {
        let origin = remote.url.origin();
        // Credentials stay with their origin, and only these two statuses keep a POST a POST.
        let redirects = redirect::Policy::custom(move |attempt| {
            let keeps_method =
                matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            let is_safe = keeps_method && attempt.url().origin() == origin && attempt.previous().len() < 5;
            if is_safe { attempt.follow() } else { attempt.stop() }
        });
        let mut client = reqwest::Client::builder()
            .user_agent(concat!("counterfoil/", env!("CARGO_PKG_VERSION")))
            .default_headers(remote.headers.clone())
            .redirect(redirects)
            .retry(retry::never())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .connect_timeout(CONNECT_TIMEOUT);
        if oauth::is_loopback(&remote.url) {
            client = client.no_proxy();
        }
        if remote.url.scheme() == "http" {
            // Reading the system's certificates takes longer than the rest of our start.
            client = client.tls_certs_only([]);
        }
        let sign_in = SignIn::new(host.state.sign_ins(), name, remote.url.clone(), settings);
        let client = client.build().map_err(|error| Failure::NotSent(describe(error)))?;
        Ok(Self { url: remote.url.clone(), client, sign_in: (!remote.has_credentials()).then_some(sign_in) })
    }

    /// Renews the sign-in and asks again if the server turns it down, which it does before it acts.
    pub async fn send(&self, method: Method, url: &Url, headers: HeaderMap, body: Bytes) -> Result<Response, Failure> {
        let send = async |authorization: Option<http::HeaderValue>| {
            let mut request = self.client.request(method.clone(), url.clone()).headers(headers.clone());
            if let Some(authorization) = authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            if !body.is_empty() {
                request = request.body(body.clone());
            }
            request.send().await.map_err(|error| match error.is_connect() {
                true => Failure::NotSent(format!("it cannot be reached: {}", describe(error))),
                false => Failure::Lost(describe(error)),
            })
        };
        let Some(sign_in) = &self.sign_in else { return send(None).await };
        let not_sent = |error: oauth::Error| Failure::NotSent(error.to_string());
        let mut authorization = sign_in.authorization().await.map_err(not_sent)?;
        // The first renewal may only pick up another process's token, which may be stale too.
        for _ in 0..2 {
            let response = send(authorization.clone()).await?;
            if !wants_new_token(&response) {
                return Ok(response);
            }
            let renewal = Box::pin(sign_in.renew(authorization.as_ref(), response.headers()));
            authorization = Some(renewal.await.map_err(not_sent)?);
        }
        send(authorization).await
    }
}

fn wants_new_token(response: &Response) -> bool {
    let mut challenges = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
    response.status() == StatusCode::UNAUTHORIZED
        || response.status() == StatusCode::FORBIDDEN && challenges.any(|it| it.contains("insufficient_scope"))
}

/// The root cause, and never the URL, which may hold a key.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
