//! The client side of streamable HTTP, on one keep-alive connection.

use std::time::Instant;

use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HeaderMap, HeaderName};
use hyper::{Method, Request, Response, Uri, body::Bytes};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::Result;
use crate::protocol::{Received, STATELESS};

const SESSION_ID: &str = "mcp-session-id";

pub struct HttpClient {
    url: Uri,
    headers: HeaderMap,
    stateless: bool,
    connection: Option<SendRequest<Full<Bytes>>>,
}

impl HttpClient {
    pub fn new(url: &Uri, extra_headers: &[String], protocol: &str) -> Result<Self> {
        let (Some("http"), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err("the URL must start with http://".into());
        };
        let mut headers = HeaderMap::new();
        headers.insert("host", authority.as_str().parse()?);
        headers.insert("content-type", "application/json".parse()?);
        headers.insert("accept", "application/json, text/event-stream".parse()?);
        headers.insert("mcp-protocol-version", protocol.parse()?);
        for header in extra_headers {
            let (name, value) = header.split_once(':').ok_or("a header must be NAME:VALUE")?;
            headers.insert(name.parse::<HeaderName>()?, value.trim().parse()?);
        }
        Ok(Self { url: url.clone(), headers, stateless: protocol == STATELESS, connection: None })
    }

    /// Posts a message and returns its response.
    pub async fn send(&mut self, message: &Value) -> Result<Received> {
        let mut headers = self.headers.clone();
        let tool = message.get("params").and_then(|params| params.get("name"));
        let mirrored = [("mcp-method", message.get("method")), ("mcp-name", tool)];
        for (name, value) in mirrored {
            if let (true, Some(value)) = (self.stateless, value.and_then(Value::as_str)) {
                headers.insert(name, value.parse()?);
            }
        }
        let response = self.exchange(Method::POST, "", headers, serde_json::to_vec(message)?).await?;
        let at = Instant::now();
        let (head, body) = response.into_parts();
        if let Some(session) = head.headers.get(SESSION_ID) {
            self.headers.insert(SESSION_ID, session.clone());
        }
        let Some(id) = message.get("id") else {
            return Ok(Received { message: Value::Null, at });
        };
        let kind = head.headers.get("content-type");
        let message = if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            response_in_events(str::from_utf8(&body)?, id)?
        } else {
            serde_json::from_slice(&body)?
        };
        Ok(Received { message, at })
    }

    /// Posts plain JSON to a path beneath the URL.
    pub async fn post(&mut self, beneath: &str, body: &Value) -> Result<Value> {
        let response = self.exchange(Method::POST, beneath, self.headers.clone(), serde_json::to_vec(body)?).await?;
        Ok(serde_json::from_slice(response.body())?)
    }

    /// Ends the MCP session, if the server issued one. Servers may refuse.
    pub async fn close(mut self) {
        if self.headers.contains_key(SESSION_ID) {
            let _ = self.exchange(Method::DELETE, "", self.headers.clone(), Vec::new()).await;
        }
    }

    async fn exchange(
        &mut self,
        method: Method,
        beneath: &str,
        headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<Response<Bytes>> {
        // Held outside `self` meanwhile, so that a failed or abandoned exchange drops it.
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        if connection.ready().await.is_err() {
            connection = self.connect().await?;
        }
        let path = self.url.path_and_query().map_or("/", |path| path.as_str());
        let mut request = Request::builder().method(method).uri([path, beneath].concat()).body(Full::from(body))?;
        *request.headers_mut() = headers;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        self.connection = Some(connection);
        if !head.status.is_success() {
            return Err(format!("HTTP {}: {:.300}", head.status, String::from_utf8_lossy(&body)).into());
        }
        Ok(Response::from_parts(head, body))
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>> {
        let (host, port) = (self.url.host().unwrap_or_default(), self.url.port_u16().unwrap_or(80));
        let stream = TcpStream::connect(format!("{host}:{port}")).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

fn response_in_events(stream: &str, id: &Value) -> Result<Value> {
    let mut data = String::new();
    for line in stream.lines() {
        if let Some(part) = line.strip_prefix("data:") {
            data.push_str(part);
        } else if line.is_empty() && !data.trim().is_empty() {
            let message: Value = serde_json::from_str(&data)?;
            if message.get("id") == Some(id) && message.get("method").is_none() {
                return Ok(message);
            }
            data.clear();
        }
    }
    Err("the event stream ended without a response".into())
}
