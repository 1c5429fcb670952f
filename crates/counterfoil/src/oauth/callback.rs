//! The loopback address that the browser returns to with an authorization code (RFC 8252).

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::net::Ipv4Addr;
use std::sync::OnceLock;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::error::{Error, printable};

const PATH: &str = "/callback";
const WAIT_MINUTES: u64 = 5;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 64;

pub struct Callback {
    listener: TcpListener,
    pub redirect_uri: String,
}

/// The parameters of a reply whose `state` is ours.
pub struct Reply(HashMap<String, String>);

impl Callback {
    pub async fn listen(port: Option<u16>) -> Result<Self, Error> {
        let port = port.unwrap_or(0);
        let failed = |error: std::io::Error| Error::Listen { port, cause: error.to_string() };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(failed)?;
        let redirect_uri = format!("http://{}{PATH}", listener.local_addr().map_err(failed)?);
        Ok(Self { listener, redirect_uri })
    }

    /// Waits for the reply that carries `state`. Anything else is turned away and changes nothing,
    /// since any web page can send a request here.
    pub async fn reply(self, state: &str) -> Result<Reply, Error> {
        let mut connections = JoinSet::new();
        let first_reply = async {
            loop {
                tokio::select! {
                    Ok((stream, _)) = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                        connections.spawn(serve(stream, state.to_owned()));
                    }
                    Some(served) = connections.join_next() => {
                        if let Ok(Some(reply)) = served {
                            return reply;
                        }
                    }
                    // `accept` failed, perhaps for want of descriptors.
                    else => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        };
        timeout(Duration::from_mins(WAIT_MINUTES), first_reply)
            .await
            .map_err(|_| Error::TimedOut { minutes: WAIT_MINUTES })
    }
}

impl Reply {
    fn parse<B>(request: &Request<B>, state: &str) -> Option<Self> {
        if request.method() != Method::GET || request.uri().path() != PATH {
            return None;
        }
        let reply = Self(url::form_urlencoded::parse(request.uri().query()?.as_bytes()).into_owned().collect());
        verify_slices_are_equal(reply.get("state")?.as_bytes(), state.as_bytes()).ok()?;
        Some(reply)
    }

    /// The sender is checked first (RFC 9207): not even an error is believed from another issuer.
    pub fn code(&self, issuer: &str, issuer_names_itself: bool) -> Result<&str, Error> {
        if self.get("iss").map_or(issuer_names_itself, |named| named != issuer) {
            return Err(Error::ForeignReply { issuer: printable(issuer) });
        }
        match (self.get("error"), self.get("code")) {
            (None, Some(code)) => Ok(code),
            (error, _) => Err(Error::refused("the sign-in", error.unwrap_or("no code"), self.get("error_description"))),
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

/// Answers one request, and returns only then, so that the page is sent before the login ends.
async fn serve(stream: TcpStream, state: String) -> Option<Reply> {
    let reply = OnceLock::new();
    let service = service_fn(|request| {
        let is_ours = Reply::parse(&request, &state).is_some_and(|parsed| reply.set(parsed).is_ok());
        ready(Ok::<_, Infallible>(page(is_ours)))
    });
    let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    // A reply counts even if the browser leaves before it has the page.
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
    reply.into_inner()
}

fn page(is_ours: bool) -> Response<String> {
    let (status, text) = match is_ours {
        true => (StatusCode::OK, "Counterfoil has the reply. Close this tab; the terminal shows how it went.\n"),
        false => (StatusCode::BAD_REQUEST, "This is not the reply that Counterfoil is waiting for.\n"),
    };
    let mut response = Response::new(text.to_owned());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    const ISSUER: &str = "https://a.example";

    fn parse(target: &str) -> Option<Reply> {
        Reply::parse(&Request::get(target).body(()).unwrap(), "ours")
    }

    fn code(parameters: &str, issuer_names_itself: bool) -> Result<String, Error> {
        let reply = parse(&format!("/callback?state=ours&{parameters}")).unwrap();
        reply.code(ISSUER, issuer_names_itself).map(str::to_owned)
    }

    #[test]
    fn only_our_state_at_our_path_is_a_reply() {
        for target in ["/favicon.ico?state=ours", "/callback", "/callback?code=c", "/callback?state=our&code=c"] {
            assert!(parse(target).is_none(), "{target}");
        }
    }

    #[test]
    fn the_issuer_must_match_exactly_if_named_or_promised() {
        for promised in [true, false] {
            assert_eq!(code("code=c&iss=https%3A%2F%2Fa.example", promised).unwrap(), "c");
            assert!(code("code=c&iss=https://a.example/", promised).is_err());
        }
        assert!(code("code=c", false).is_ok());
        assert!(code("code=c", true).is_err());
    }

    #[test]
    fn an_error_is_believed_only_from_the_issuer() {
        assert!(matches!(code("error=access_denied&code=c", false), Err(Error::Refused { .. })));
        assert!(matches!(code("error=x&iss=https://b.example", false), Err(Error::ForeignReply { .. })));
    }
}
