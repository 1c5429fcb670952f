//! An MCP client session over either transport.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use tokio::time::timeout;

use crate::edge::Edge;
use crate::protocol::{Received, SESSIONFUL, STATELESS, implementation};
use crate::{Result, cycle, http_client::HttpClient, stdio_client::StdioClient};

const MAX_TOOL_PAGES: usize = 10_000;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub enum Transport {
    Http(Box<HttpClient>),
    Stdio(StdioClient),
    Inbox(Box<HttpClient>),
    Stream(redis::aio::MultiplexedConnection),
}

pub struct Session {
    pub transport: Transport,
    pub edge: Option<Edge>,
    pub stateless: bool,
    pub timeout: Duration,
}

/// Every page of one `tools/list`.
#[derive(Default)]
pub struct Listing {
    pub names: Vec<String>,
    /// Time spent waiting for the pages, without the time taken to parse them.
    pub waited: Duration,
}

impl Session {
    pub fn speaks_mcp(&self) -> bool {
        self.edge.is_none() && matches!(self.transport, Transport::Http(_) | Transport::Stdio(_))
    }

    pub async fn initialize(&mut self) -> Result<()> {
        if !self.stateless {
            let params = json!({"protocolVersion": SESSIONFUL, "capabilities": {}, "clientInfo": implementation()});
            self.request("initialize", params).await?;
            self.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
        }
        Ok(())
    }

    pub async fn list_tools(&mut self) -> Result<Listing> {
        let (mut listing, mut params) = (Listing::default(), json!({}));
        for _ in 0..MAX_TOOL_PAGES {
            let asked = Instant::now();
            let (page, arrived) = self.request("tools/list", params).await?;
            listing.waited += arrived.duration_since(asked);
            let tools = page.get("tools").and_then(Value::as_array).ok_or("tools/list gave no tools")?;
            listing.names.extend(tools.iter().filter_map(|tool| tool["name"].as_str()).map(str::to_owned));
            let Some(cursor) = page.get("nextCursor").and_then(Value::as_str) else {
                return Ok(listing);
            };
            params = json!({"cursor": cursor});
        }
        Err(format!("tools/list did not end within {MAX_TOOL_PAGES} pages").into())
    }

    /// Finds the tool called `wanted`, or else the only one whose name ends with it.
    pub async fn find_tool(&mut self, wanted: &str) -> Result<String> {
        if !self.speaks_mcp() {
            return Ok(wanted.into());
        }
        let mut matches = self.list_tools().await?.names;
        matches.retain(|name| name.ends_with(wanted));
        match matches.as_slice() {
            all if all.iter().any(|name| name == wanted) => Ok(wanted.to_owned()),
            [only] => Ok(only.clone()),
            all => Err(format!("expected one tool ending with {wanted:?}, found {all:?}").into()),
        }
    }

    /// Calls a tool and checks that its result holds the text it was given.
    pub async fn call(&mut self, tool: &str, text: &str) -> Result<()> {
        match &mut self.transport {
            Transport::Inbox(client) => return timeout(self.timeout, cycle::through_inbox(client, tool, text)).await?,
            Transport::Stream(redis) => return timeout(self.timeout, cycle::through_stream(redis, tool, text)).await?,
            Transport::Http(_) | Transport::Stdio(_) => {}
        }
        if let Some(edge) = self.edge {
            let answer = self.send(&edge.request(NEXT_ID.fetch_add(1, Ordering::Relaxed), tool, text)).await?.message;
            return (edge.text_in(&answer) == Some(text))
                .then_some(())
                .ok_or_else(|| format!("wrong answer: {:.300}", answer.to_string()).into());
        }
        let (result, _) = self.request("tools/call", json!({"name": tool, "arguments": {"text": text}})).await?;
        let content = result.get("content").and_then(Value::as_array).into_iter().flatten();
        let mut texts = content.filter_map(|item| item["text"].as_str());
        if result.get("isError") == Some(&Value::Bool(true)) || !texts.any(|got| got == text || got.contains(text)) {
            return Err(format!("wrong result: {:.300}", result.to_string()).into());
        }
        Ok(())
    }

    pub async fn close(self) {
        if let Transport::Http(client) = self.transport {
            let _ = timeout(self.timeout, client.close()).await;
        }
    }

    /// Returns the result, and when it arrived.
    async fn request(&mut self, method: &str, mut params: Value) -> Result<(Value, Instant)> {
        if self.stateless
            && let Some(params) = params.as_object_mut()
        {
            let meta = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientInfo": implementation(),
                "io.modelcontextprotocol/clientCapabilities": {},
            });
            params.insert("_meta".to_owned(), meta);
        }
        let id = Value::from(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        // `json!` would copy the parameters, which may be megabytes.
        let fields = [("jsonrpc", "2.0".into()), ("id", id.clone()), ("method", method.into()), ("params", params)];
        let request = Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value)));
        let Received { mut message, at } = self.send(&request.into()).await?;
        if message.get("id") == Some(&id)
            && let Some(result) = message.get_mut("result")
        {
            return Ok((result.take(), at));
        }
        Err(format!("{method} failed: {:.300}", message.to_string()).into())
    }

    async fn send(&mut self, message: &Value) -> Result<Received> {
        let response = match &mut self.transport {
            Transport::Http(client) => timeout(self.timeout, client.send(message)).await,
            Transport::Stdio(client) => timeout(self.timeout, client.send(message)).await,
            Transport::Inbox(_) | Transport::Stream(_) => return Err("a queue has no tools".into()),
        };
        response.or(Err("timed out waiting for a response"))?
    }
}
