//! JSON-RPC messages. Only the envelope is parsed.

use bytes::Bytes;
use counterfoil_core::json::{Json, Object};

use super::{RpcError, salvage};

/// A result, which is always an object, or an error.
pub type Answer = Result<Json, RpcError>;

pub type Incoming = Result<Message, Malformed>;

#[derive(Debug, PartialEq)]
pub enum Message {
    Request(Request),
    Notification { method: String, params: Object },
    Response { id: Json, answer: Answer },
}

#[derive(Debug, PartialEq)]
pub struct Request {
    pub id: Json,
    pub method: String,
    pub params: Object,
}

/// What could be learnt of a message that cannot be used, so that whoever waits for it can be told.
#[derive(Debug, PartialEq)]
pub struct Malformed {
    pub id: Option<Json>,
    pub shape: Shape,
    pub error: RpcError,
}

/// What a malformed message was meant to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Request,
    Response,
    /// A response with other text before it on its line, or a log line that quotes one.
    QuotedResponse,
    Unclear,
}

impl Malformed {
    /// The error to send back. The id of a broken response is not one of its sender's.
    pub fn into_reply(self) -> Message {
        Message::Response {
            id: self.id.filter(|_| matches!(self.shape, Shape::Request | Shape::Unclear)).unwrap_or(Json::NULL),
            answer: Err(self.error),
        }
    }
}

impl Message {
    pub fn notification(method: &str, params: Object) -> Self {
        Self::Notification { method: method.into(), params }
    }

    pub fn cancellation(id: Json, reason: Option<Json>) -> Self {
        let params = [("requestId", id)].into_iter().chain(reason.map(|reason| ("reason", reason)));
        Self::notification("notifications/cancelled", params.collect())
    }

    pub fn parse(bytes: Bytes) -> Incoming {
        let json = Json::parse(bytes.clone()).map_err(|error| {
            salvage::malformed(&bytes, &bytes, RpcError::new(RpcError::PARSE, format_args!("the message is {error}")))
        })?;
        let Some(envelope) = json.as_object() else {
            let cause = if json.as_array().is_some() { "batches are not supported" } else { "a message is an object" };
            return Err(Malformed { id: None, shape: Shape::Unclear, error: RpcError::invalid_request(cause) });
        };
        let is_reply_key = |key: &str| matches!(key, "id" | "result" | "error");
        if envelope.get("jsonrpc").or(envelope.get("method")).is_none()
            && !envelope.iter().all(|(key, _)| is_reply_key(&key))
        {
            // A line of a JSON log may well have an `id` or an `error`.
            return Err(Malformed {
                id: None,
                shape: Shape::Unclear,
                error: RpcError::invalid_request("it is not JSON-RPC"),
            });
        }
        Self::from_envelope(&envelope).map_err(|cause| Malformed {
            id: envelope.get("id").filter(|id| is_id(id)).cloned(),
            shape: match (envelope.get("method"), envelope.get("result").or(envelope.get("error"))) {
                (Some(_), _) => Shape::Request,
                (None, Some(_)) => Shape::Response,
                (None, None) => Shape::Unclear,
            },
            error: RpcError::invalid_request(cause),
        })
    }

    fn from_envelope(envelope: &Object) -> Result<Self, String> {
        envelope.check_distinct().map_err(|ambiguity| ambiguity.to_string())?;
        // Some servers write null for the members that they leave out.
        let member = |key| envelope.get(key).filter(|value| **value != Json::NULL);
        let Some(method) = envelope.get("method") else {
            let answer = match (member("result"), member("error").and_then(Json::as_object)) {
                (Some(result), None) if result.is_object() => Ok(result.clone()),
                (None, Some(error)) => Err(RpcError(error)),
                _ => return Err("a message needs a method, or else one of a result and an error, as an object".into()),
            };
            return Ok(Self::Response { id: envelope.get("id").cloned().unwrap_or(Json::NULL), answer });
        };
        if envelope.str("jsonrpc").as_deref() != Some("2.0") {
            return Err("`jsonrpc` must be \"2.0\"".into());
        }
        let method = method.as_str().ok_or("`method` must be a string")?.into();
        let params = member("params").map_or(Some(Object::default()), Json::as_object);
        let params = params.ok_or("`params` must be an object")?;
        match envelope.get("id") {
            None => Ok(Self::Notification { method, params }),
            Some(id) if is_id(id) => Ok(Self::Request(Request { id: id.detached(), method, params })),
            Some(_) => Err("`id` must be a string or a number".into()),
        }
    }

    /// Changes its params, result or error.
    pub fn map_body(self, change: impl Fn(Json) -> Json) -> Self {
        let object = |object: Object| change(object.into()).as_object().unwrap_or_default();
        match self {
            Self::Request(request) => Self::Request(Request { params: object(request.params), ..request }),
            Self::Notification { method, params } => Self::Notification { method, params: object(params) },
            Self::Response { id, answer } => {
                Self::Response { id, answer: answer.map(&change).map_err(|it| RpcError(object(it.0))) }
            }
        }
    }

    /// One line, with its line feed.
    pub fn to_bytes(&self) -> Bytes {
        let (id, method, key, body) = match self {
            Self::Request(Request { id, method, params }) => (Some(id), Some(method), "params", Ok(params)),
            Self::Notification { method, params } => (None, Some(method), "params", Ok(params)),
            Self::Response { id, answer: Ok(result) } => (Some(id), None, "result", Err(result)),
            Self::Response { id, answer: Err(error) } => (Some(id), None, "error", Ok(&error.0)),
        };
        let mut text = String::with_capacity(128 + body.map_or_else(|json| json.text().len(), Object::encoded_len));
        text.push_str(r#"{"jsonrpc":"2.0""#);
        if let Some(id) = id {
            text.extend([r#","id":"#, id.text()]);
        }
        if let Some(method) = method {
            text.extend([r#","method":"#, Json::of(method).text()]);
        }
        text.extend([",\"", key, "\":"]);
        match body {
            Ok(object) => object.write(&mut text),
            Err(json) => text.push_str(json.text()),
        }
        text.push_str("}\n");
        text.into()
    }
}

fn is_id(id: &Json) -> bool {
    id.is_string() || id.is_number()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_written_as_it_was_read() {
        for text in [
            r#"{"jsonrpc":"2.0","id":18446744073709551617,"method":"a","params":{"n":1.10}}"#,
            r#"{"jsonrpc":"2.0","method":"a","params":{}}"#,
            r#"{"jsonrpc":"2.0","id":"1","result":{"x": [ 1e400 ]}}"#,
            r#"{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"m","extra":true}}"#,
        ] {
            assert_eq!(Message::parse(text.into()).unwrap().to_bytes(), format!("{text}\n"));
        }
    }

    #[test]
    fn a_broken_message_keeps_its_id_where_that_is_certain() {
        for (text, id, is_response) in [
            (&br#"{"jsonrpc":"2.0","id":7,"method":"a","method":"b"}"#[..], Some("7"), false),
            (br#"{"jsonrpc":"2.0","method":"a","id":"x","params":{"#, Some("\"x\""), false),
            (br#"{"jsonrpc":"2.0","id":7,"result":null}"#, Some("7"), true),
            (b"{\"result\":{\"id\":1,\"text\":\"\xff\"},\"id\":7,\"jsonrpc\":\"2.0\"}", Some("7"), true),
            (br#"{"result":{"id":1,"#, None, true),
            (br#"[{"jsonrpc":"2.0","id":7,"method":"a"}]"#, None, false),
            (br#"{"jsonrpc":"2.0","id":null,"method":"a"}"#, None, false),
            (br#"sent {"jsonrpc":"2.0","result":{},"id":7}"#, Some("7"), false),
            (br#"{"level":"info","id":7,"result":{}}"#, None, false),
        ] {
            let malformed = Message::parse(text.into()).unwrap_err();
            let found = (malformed.id.as_ref().map(Json::text), malformed.shape == Shape::Response);
            assert_eq!(found, (id, is_response), "{}", text.escape_ascii());
        }
    }
}
