//! Turns one JSON-RPC message into its reply. Keeps no state between messages.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::protocol::{SESSIONFUL, STATELESS, implementation};

const CACHE_MS: u32 = 3_600_000;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow, default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
struct Params<'a> {
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<Arguments<'a>>,
    #[serde(rename = "_meta", default)]
    meta: Meta,
}

#[derive(Deserialize)]
pub struct Arguments<'a> {
    /// Left encoded, so that a reply costs one copy.
    #[serde(borrow)]
    pub text: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    version: Option<String>,
}

pub struct Reply {
    pub http_status: u16,
    pub json: String,
}

pub struct Server {
    names: Vec<String>,
    /// The `tools` member, encoded once, so that a list costs one copy.
    listed: String,
}

impl Server {
    pub fn new(fillers: usize) -> Self {
        let mut names = vec!["echo".to_owned(), "write".to_owned()];
        names.extend((0..fillers).map(|n| format!("filler_{n}")));
        let schema = json!({
            "type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"],
        });
        let describe = |name: &String| {
            let mut tool = json!({"name": name, "description": "Returns its text.", "inputSchema": schema});
            if name == "echo"
                && let Some(tool) = tool.as_object_mut()
            {
                tool.insert("annotations".to_owned(), json!({"readOnlyHint": true}));
            }
            tool
        };
        let listed = format!(r#""tools":{}"#, names.iter().map(describe).collect::<Value>());
        Self { names, listed }
    }

    /// Returns `None` for notifications and responses, which get no reply.
    pub fn answer(&self, bytes: &[u8]) -> Option<Reply> {
        let Ok(Message { id, method, params }) = serde_json::from_slice(bytes) else {
            return Some(failure("null", 400, json!({"code": -32700, "message": "Parse error"})));
        };
        let (id, method) = (id?.get(), method?);
        let stateless = match params.meta.version.as_deref() {
            None | Some(SESSIONFUL) => false,
            Some(STATELESS) => true,
            Some(other) => {
                let data = json!({"supported": [STATELESS, SESSIONFUL], "requested": other});
                let message = "Unsupported protocol version";
                return Some(failure(id, 400, json!({"code": -32022, "message": message, "data": data})));
            }
        };
        let mut result = match method.as_str() {
            "tools/call" => return Some(self.call(id, &params, stateless)),
            "tools/list" => return Some(self.list(id, stateless)),
            "ping" => json!({}),
            "initialize" => json!({
                "protocolVersion": SESSIONFUL,
                "capabilities": {"tools": {}},
                "serverInfo": implementation(),
            }),
            "server/discover" => json!({
                "supportedVersions": [STATELESS, SESSIONFUL],
                "capabilities": {"tools": {}},
                "_meta": {"io.modelcontextprotocol/serverInfo": implementation()},
            }),
            _ => {
                let status = if stateless { 404 } else { 200 };
                return Some(failure(id, status, json!({"code": -32601, "message": "Method not found"})));
            }
        };
        if stateless && let Some(result) = result.as_object_mut() {
            result.insert("resultType".to_owned(), json!("complete"));
            if method == "server/discover" {
                result.insert("ttlMs".to_owned(), json!(CACHE_MS));
                result.insert("cacheScope".to_owned(), json!("public"));
            }
        }
        let json = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#);
        Some(Reply { http_status: 200, json })
    }

    fn list(&self, id: &str, stateless: bool) -> Reply {
        let caching = if stateless {
            format!(r#""resultType":"complete","ttlMs":{CACHE_MS},"cacheScope":"public","#)
        } else {
            String::new()
        };
        let json = [r#"{"jsonrpc":"2.0","id":"#, id, r#","result":{"#, &caching, &self.listed, "}}"].concat();
        Reply { http_status: 200, json }
    }

    fn call(&self, id: &str, params: &Params, stateless: bool) -> Reply {
        let known = params.name.as_ref().is_some_and(|name| self.names.contains(name));
        let text = params.arguments.as_ref().and_then(|arguments| arguments.text);
        let Some(text) = text.map(RawValue::get).filter(|text| known && text.starts_with('"')) else {
            let message = "Unknown tool, or `text` is not a string";
            return failure(id, 200, json!({"code": -32602, "message": message}));
        };
        let kind = if stateless { r#""resultType":"complete","# } else { "" };
        let head = r#""content":[{"type":"text","text":"#;
        let json = [r#"{"jsonrpc":"2.0","id":"#, id, r#","result":{"#, kind, head, text, "}]}}"].concat();
        Reply { http_status: 200, json }
    }
}

fn failure(id: &str, http_status: u16, error: Value) -> Reply {
    let json = format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#);
    Reply { http_status, json }
}
