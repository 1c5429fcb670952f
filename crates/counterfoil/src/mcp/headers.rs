//! The HTTP headers of MCP, and those that mirror a request's body in the stateless era.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use counterfoil_core::json::{Decimal, Json, Object};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::RpcError;

pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const JSON: &str = "application/json";
pub const EVENTS: &str = "text/event-stream";

const ANNOTATION: &str = "x-mcp-header";

pub fn has_type(headers: &HeaderMap, wanted: &str) -> bool {
    let value = headers.get(http::header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split(';').next()).is_some_and(|kind| kind.trim().eq_ignore_ascii_case(wanted))
}

/// What `Mcp-Name` repeats, for the methods that have it.
pub fn name_in<'a>(method: &str, params: &'a Object) -> Option<&'a Json> {
    params.get(match method {
        "tools/call" | "prompts/get" => "name",
        "resources/read" => "uri",
        "tasks/get" | "tasks/update" | "tasks/cancel" => "taskId",
        _ => return None,
    })
}

/// The header for a string, number or boolean.
pub fn encode(value: &Json) -> Option<HeaderValue> {
    let text = scalar(value)?;
    let is_plain =
        text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text && wrapped(&text).is_none();
    if is_plain { text.parse().ok() } else { format!("=?base64?{}?=", BASE64.encode(&*text)).parse().ok() }
}

/// Checks that a header says what the body says, so that nothing in front of us routes by a lie.
pub fn check(headers: &HeaderMap, name: &HeaderName, body: Option<&Json>) -> Result<(), RpcError> {
    let mut values = headers.get_all(name).iter().map(decode);
    let agrees = match (values.next(), body.and_then(scalar)) {
        (None, None) => true,
        (Some(Some(given)), Some(wanted)) if body.is_some_and(Json::is_number) => {
            Decimal::parse(&given) == Decimal::parse(&wanted)
        }
        (Some(Some(given)), Some(wanted)) => given == wanted,
        _ => false,
    };
    if agrees && values.next().is_none() { Ok(()) } else { Err(mismatch(name)) }
}

pub fn mismatch(name: &HeaderName) -> RpcError {
    RpcError::new(RpcError::HEADER_MISMATCH, format_args!("the header {name} is missing, or differs from the body"))
}

fn scalar(value: &Json) -> Option<Cow<'_, str>> {
    value.as_str().or_else(|| (value.is_number() || value.decode::<bool>().is_some()).then(|| value.text().into()))
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    wrapped(text)
        .map_or(Some(text.into()), |encoded| String::from_utf8(BASE64.decode(encoded).ok()?).ok().map(Cow::Owned))
}

/// An argument that its tool's schema asks to have repeated in a header.
#[derive(Clone, Debug, PartialEq)]
pub struct Mirror {
    pub header: HeaderName,
    path: Vec<String>,
}

impl Mirror {
    /// The schema's nesting must have been bounded.
    pub fn all_in(schema: &Json) -> Result<Vec<Self>, String> {
        let mut mirrors = Vec::new();
        if schema.text().contains(ANNOTATION) {
            collect(schema, &mut Vec::new(), &mut mirrors)?;
        }
        Ok(mirrors)
    }

    pub fn value(&self, params: &Object) -> Option<Json> {
        params.get("arguments")?.at(&self.path)
    }
}

fn collect(schema: &Json, path: &mut Vec<String>, mirrors: &mut Vec<Mirror>) -> Result<(), String> {
    let schema = schema.as_object().unwrap_or_default();
    if let Some(annotation) = schema.get(ANNOTATION) {
        let name = annotation.as_str().filter(|name| !name.is_empty());
        let header = name.and_then(|name| format!("mcp-param-{name}").parse().ok());
        let is_scalar = !matches!(schema.str("type").as_deref(), Some("number" | "object" | "array" | "null"));
        let header = header.filter(|header| is_scalar && mirrors.iter().all(|other| other.header != header));
        mirrors.push(Mirror { header: header.ok_or(format!("its {ANNOTATION} is invalid"))?, path: path.clone() });
    }
    for (key, inner) in schema.object("properties").iter() {
        path.push(key.into());
        collect(inner, path, mirrors)?;
        path.pop();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_value_survives_a_header_and_no_other_passes_for_it() {
        for value in [json!("plain"), json!(" é\r\nX: y"), json!("=?base64?YQ==?="), json!(""), json!(42), json!(true)]
        {
            let value = Json::from(value);
            let headers = HeaderMap::from_iter([(NAME, encode(&value).unwrap())]);
            assert_eq!(check(&headers, &NAME, Some(&value)), Ok(()), "{value}");
            assert!(check(&headers, &NAME, Some(&"a".into())).and(check(&headers, &NAME, None)).is_err());
            assert!(check(&HeaderMap::new(), &NAME, Some(&value)).is_err());
        }
    }
}
