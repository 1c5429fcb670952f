//! What both sides of A2A 1.0 share: its states and errors, and its parts as MCP content.

use counterfoil_core::json::{Json, Object};
use http::HeaderName;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::mcp::{self, RpcError};

pub const PROTOCOL: &str = "a2a";
pub const VERSION: &str = "1.0";
pub const VERSION_HEADER: HeaderName = HeaderName::from_static("a2a-version");
pub const CARD: &str = ".well-known/agent-card.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    #[serde(rename = "TASK_STATE_UNSPECIFIED")]
    Unspecified,
    #[serde(rename = "TASK_STATE_SUBMITTED")]
    Submitted,
    #[serde(rename = "TASK_STATE_WORKING")]
    Working,
    #[serde(rename = "TASK_STATE_INPUT_REQUIRED")]
    InputRequired,
    #[serde(rename = "TASK_STATE_AUTH_REQUIRED")]
    AuthRequired,
    #[serde(rename = "TASK_STATE_COMPLETED")]
    Completed,
    #[serde(rename = "TASK_STATE_FAILED")]
    Failed,
    #[serde(rename = "TASK_STATE_CANCELED")]
    Canceled,
    #[serde(rename = "TASK_STATE_REJECTED")]
    Rejected,
}

impl State {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Nothing more will happen unless the client does something.
    pub fn is_settled(self) -> bool {
        self.is_terminal() || matches!(self, Self::InputRequired | Self::AuthRequired)
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Error {
    TaskNotFound = -32001,
    TaskNotCancelable = -32002,
    PushNotificationNotSupported = -32003,
    UnsupportedOperation = -32004,
    ContentTypeNotSupported = -32005,
    VersionNotSupported = -32009,
}

impl Error {
    pub fn saying(self, message: &str) -> RpcError {
        let info =
            json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": self, "domain": "a2a-protocol.org"});
        RpcError::new(self as i64, message).with_data(json!([info]))
    }
}

pub fn text_part(text: &str) -> Json {
    Object::default().with("text", text).into()
}

pub fn data_part(data: impl Into<Json>) -> Json {
    Object::default().with("data", data).into()
}

/// The text parts of a message, one to a line.
pub fn text_of(message: &Object) -> String {
    message.list("parts").filter_map(|part| part.get("text")?.decode::<String>()).collect::<Vec<_>>().join("\n")
}

pub fn part_of(content: &Json) -> Json {
    let block = content.as_object().unwrap_or_default();
    if let Some(text) = block.get("text") {
        return Object::default().with("text", text.clone()).into();
    }
    let (holder, kind) = (block.object("resource").merged(&block), block.str("type"));
    let member = |key, name| holder.get(key).map(|value| Object::default().with(name, value.clone()));
    let part = match kind.as_deref() {
        Some("resource") => member("text", "text").or_else(|| member("blob", "raw")),
        Some("image" | "audio") => member("data", "raw"),
        Some("resource_link") => member("uri", "url"),
        _ => None,
    };
    part.map_or_else(
        || data_part(content.clone()),
        |part| part.with_some("mediaType", holder.get("mimeType").filter(|it| it.is_string()).cloned()).into(),
    )
}

/// The content of a message or an artifact.
pub fn content_of(holder: &Object) -> Vec<Json> {
    holder.list("parts").map(|part| block_of(&part.as_object().unwrap_or_default())).collect()
}

fn block_of(part: &Object) -> Json {
    let string = |key| part.get(key).filter(|value| value.is_string()).cloned();
    let (typed, name) =
        (Object::default().with_some("mimeType", string("mediaType")), part.str("filename").unwrap_or("file".into()));
    let family =
        part.str("mediaType").and_then(|it| ["image", "audio"].into_iter().find(|family| it.starts_with(family)));
    let block = match (string("text"), string("raw"), family, string("url")) {
        (Some(text), ..) => Object::default().with("type", "text").with("text", text),
        (_, Some(raw), Some(family), _) => typed.with("type", family).with("data", raw),
        (_, Some(raw), None, _) => {
            let uri =
                format!("a2a:{}", percent_encoding::utf8_percent_encode(&name, percent_encoding::NON_ALPHANUMERIC));
            Object::default()
                .with("type", "resource")
                .with("resource", typed.with("uri", uri.as_str()).with("blob", raw))
        }
        (.., Some(url)) => typed.with("type", "resource_link").with("uri", url).with("name", &*name),
        _ => {
            return mcp::text_part(
                part.get("data").cloned().unwrap_or_else(|| part.to_json()).with_whole_numbers().text(),
            );
        }
    };
    block.into()
}
