//! A session with a remote server, over streamable HTTP or the older HTTP+SSE.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use counterfoil_core::json::Json;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::Response;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use url::Url;

use super::Endpoint;
use super::body::{read, refusal};
use super::events::{Bookmark, Events};
use crate::mcp::headers::{self, EVENTS, JSON, Mirror};
use crate::mcp::{Message, Request, Version};
use crate::target::Failure;
use crate::target::connection::Connection;

/// How long tidying up may take: ending a session, or reading a finished stream so that its connection can be reused.
const COURTESY: Duration = Duration::from_secs(1);

pub struct HttpWire {
    endpoint: Arc<Endpoint>,
    session: OnceLock<HeaderValue>,
    version: OnceLock<HeaderValue>,
    /// Where HTTP+SSE takes messages. Its replies all come on one stream.
    mailbox: OnceLock<Url>,
}

impl HttpWire {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, session: OnceLock::new(), version: OnceLock::new(), mailbox: OnceLock::new() }
    }

    pub fn is_streamable(&self) -> bool {
        self.mailbox.get().is_none()
    }

    pub fn set_version(&self, version: &str) {
        let _ = version.parse().map(|version| self.version.set(version));
    }

    pub async fn post(
        &self,
        connection: &Arc<Connection>,
        message: Message,
        mirrors: &[Mirror],
    ) -> Result<(), Failure> {
        let mut headers = self.headers("application/json, text/event-stream");
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        let (mut id, mut is_handshake) = (None, false);
        if let Message::Request(request) = &message {
            (id, is_handshake) = (request.id.decode::<u64>(), request.method == "initialize");
            if connection.is_stateless() || request.method == "server/discover" {
                mirror(request, mirrors, &mut headers);
            }
        }
        let (url, body) = (self.mailbox.get().unwrap_or(&self.endpoint.url), message.to_bytes());
        drop(message);
        let response = self.send(connection, Method::POST, url, headers, body).await?;
        let status = response.status();
        if let Some(session) = response.headers().get(headers::SESSION).filter(|_| is_handshake && status.is_success())
        {
            let _ = self.session.set(session.clone());
        }
        match id {
            _ if !status.is_success() && !headers::has_type(response.headers(), EVENTS) => {
                Err(refusal(response, &connection.supervisor.server.host).await)
            }
            Some(id) if self.is_streamable() && headers::has_type(response.headers(), EVENTS) => {
                Box::pin(self.follow(connection, id, response)).await
            }
            Some(id) if self.is_streamable() && status != StatusCode::ACCEPTED => {
                let unusable = |cause| Failure::Lost(format!("its reply cannot be used: {cause}"));
                let reply = Message::parse(read(response, connection.limits().message_bytes).await?)
                    .map_err(|it| unusable(it.error.to_string()))?;
                connection.receive(Ok(reply), Some(id)).await;
                if connection.requests.lock().contains(id) {
                    Err(unusable("it is not the reply".into()))
                } else {
                    Ok(())
                }
            }
            // Any reply comes on the server's own stream.
            _ => timeout(COURTESY, read(response, connection.limits().message_bytes)).await.map_or(Ok(()), |_| Ok(())),
        }
    }

    /// Reads a request's stream until its reply, picking the stream up again if the server allows that.
    async fn follow(&self, connection: &Arc<Connection>, id: u64, response: Response) -> Result<(), Failure> {
        let (mut events, mut bookmark) =
            (Events::new(response, connection.limits().message_bytes), Bookmark::default());
        let mut resumed_from = None;
        while connection.requests.lock().contains(id) {
            match events.next(&mut bookmark).await {
                Ok(incoming) => connection.receive(incoming, Some(id)).await,
                Err(reason) if bookmark.last_id == resumed_from || connection.is_stateless() => {
                    return Err(Failure::Lost(reason));
                }
                Err(reason) => {
                    resumed_from.clone_from(&bookmark.last_id);
                    sleep(bookmark.pause()).await;
                    events = self.get(connection, &bookmark).await.or(Err(Failure::Lost(reason)))?;
                }
            }
        }
        tokio::spawn(timeout(COURTESY, async move { events.next_event().await.map(drop) }));
        Ok(())
    }

    async fn get(&self, connection: &Connection, bookmark: &Bookmark) -> Result<Events, Failure> {
        let mut headers = self.headers(EVENTS);
        if let Some(id) = bookmark.last_id.as_ref().and_then(|id| id.parse().ok()) {
            headers.insert("last-event-id", id);
        }
        let response = self.endpoint.send(Method::GET, &self.endpoint.url, headers, Bytes::new()).await?;
        if response.status().is_success() && headers::has_type(response.headers(), EVENTS) {
            Ok(Events::new(response, connection.limits().message_bytes))
        } else {
            Err(Failure::Status { status: response.status(), detail: ", and not as an MCP server would".into() })
        }
    }

    /// Ends the connection if the server has gone, or has forgotten the session, so that a new one is made.
    async fn send(
        &self,
        connection: &Connection,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response, Failure> {
        let has_session = self.session.get().is_some() || !self.is_streamable();
        let reason = match self.endpoint.send(method, url, headers, body).await {
            Ok(response) if has_session && response.status() == StatusCode::NOT_FOUND => "it forgot the session".into(),
            // Servers built on the TypeScript SDK's examples say it this way.
            Ok(response) if has_session && response.status() == StatusCode::BAD_REQUEST => {
                match refusal(response, &connection.supervisor.server.host).await {
                    failure if failure.to_string().to_lowercase().contains("session id") => {
                        "it forgot the session".into()
                    }
                    failure => return Err(failure),
                }
            }
            // A new connection fetches its secrets again.
            Ok(response) if response.status() == StatusCode::UNAUTHORIZED && may_have_stale_secret(connection) => {
                "it turned its secret down".into()
            }
            Err(Failure::NotSent(reason)) if !has_session => reason,
            other => return other,
        };
        connection.close(&reason);
        Err(Failure::NotSent(reason))
    }

    pub async fn end_session(&self) {
        if self.session.get().is_some() {
            let delete = self.endpoint.send(Method::DELETE, &self.endpoint.url, self.headers(JSON), Bytes::new());
            let _ = timeout(COURTESY, delete).await;
        }
    }

    fn headers(&self, accept: &'static str) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(ACCEPT, HeaderValue::from_static(accept));
        headers.extend(self.session.get().map(|session| (headers::SESSION, session.clone())));
        headers.extend(self.version.get().map(|version| (headers::VERSION, version.clone())));
        headers
    }
}

/// Keeps the server's own stream open, if it has one. Returns once it has first been tried.
pub async fn listen(connection: &Arc<Connection>) {
    let (listener, (tried, has_been_tried)) = (connection.clone(), oneshot::channel::<()>());
    connection.spawn(async move {
        let Some(wire) = listener.wire.http() else { return };
        let (mut bookmark, mut tried) = (Bookmark::default(), Some(tried));
        let mut has_worked = false;
        loop {
            let stream = wire.get(&listener, &bookmark).await;
            tried.take();
            match stream {
                Ok(mut events) => {
                    has_worked = true;
                    while let Ok(incoming) = events.next(&mut bookmark).await {
                        listener.receive(incoming, None).await;
                    }
                }
                Err(Failure::Status { status: StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST, .. }) if has_worked => {
                    return listener.close("it forgot the session");
                }
                Err(Failure::Status { .. }) if !has_worked => return,
                Err(_) => {}
            }
            sleep(bookmark.pause()).await;
        }
    });
    let _ = has_been_tried.await;
}

impl Connection {
    /// Begins HTTP+SSE, in which the first event says where to post.
    pub async fn open_event_stream(self: &Arc<Self>) -> Result<(), Failure> {
        let Some(wire) = self.wire.http() else { return Ok(()) };
        let (url, mut events) = (&wire.endpoint.url, wire.get(self, &Bookmark::default()).await?);
        let first = events.next_event().await.map_err(Failure::NotSent)?;
        let mailbox = first.data.filter(|_| first.event.is_some_and(|name| name == "endpoint"));
        let mailbox = mailbox.and_then(|path| url.join(path.trim()).ok()).filter(|it| it.origin() == url.origin());
        let _ = wire.mailbox.set(mailbox.ok_or(Failure::NotSent("it named no endpoint on its own host".into()))?);
        let listener = self.clone();
        self.spawn(async move {
            loop {
                match events.next(&mut Bookmark::default()).await {
                    Ok(incoming) => listener.receive(incoming, None).await,
                    Err(reason) => return listener.close(&reason),
                }
            }
        });
        Ok(())
    }
}

fn may_have_stale_secret(connection: &Connection) -> bool {
    connection.is_greeted() && connection.supervisor.server.config.sources().next().is_some()
}

fn mirror(request: &Request, mirrors: &[Mirror], headers: &mut HeaderMap) {
    headers.insert(headers::VERSION, HeaderValue::from_static(Version::STATELESS.as_str()));
    let name = headers::name_in(&request.method, &request.params).cloned();
    let fixed = [(headers::METHOD, Some(Json::of(&request.method))), (headers::NAME, name)];
    let arguments = mirrors.iter().map(|mirror| (mirror.header.clone(), mirror.value(&request.params)));
    headers
        .extend(fixed.into_iter().chain(arguments).filter_map(|(name, value)| Some((name, headers::encode(&value?)?))));
}
