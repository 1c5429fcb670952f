//! Finds the id of a message that is broken or too long, from its two ends.

use std::sync::LazyLock;

use counterfoil_core::json::Json;
use regex::bytes::Regex;

use super::{Malformed, RpcError, Shape};

/// How much of each end is looked at.
const END: usize = 1024;

/// The two ends of a message that is past the limit; the rest is thrown away as it arrives.
#[derive(Default)]
pub struct Oversized {
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl Oversized {
    pub fn push(&mut self, bytes: &[u8]) {
        self.head.extend(bytes.iter().take(END - self.head.len()));
        self.tail = last(&[&self.tail, last(bytes)].concat()).into();
    }

    pub fn finish(self, limit: usize) -> Malformed {
        malformed(&self.head, &self.tail, RpcError::invalid_request(Self::cause(limit)))
    }

    pub fn cause(limit: usize) -> String {
        format!("the message is longer than {limit} bytes (limits.message_bytes)")
    }
}

fn last(bytes: &[u8]) -> &[u8] {
    bytes.split_at(bytes.len().saturating_sub(END)).1
}

pub fn malformed(head: &[u8], tail: &[u8], error: RpcError) -> Malformed {
    /// The envelope's short members come before or after its one long one, whose own `id`s must not count.
    #[expect(clippy::expect_used, reason = "constant patterns, which the tests compile")]
    static PATTERNS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
        let id = r#""id"\s*:\s*(-?\d+|"[^"\\]*")"#;
        let short = r#""(?:jsonrpc|method|id)"\s*:\s*(?:-?\d+|"[^"\\]*")"#;
        let start = format!(r"(?-u)^\s*\{{\s*(?:{short}\s*,\s*)*");
        [
            format!(r"{start}{id}\s*[,}}]"),
            format!(r"(?-u)[}}\]]\s*,\s*(?:{short}\s*,\s*)*{id}\s*(?:,\s*{short}\s*)*\}}\s*$"),
            format!(r#"{start}"(?:result|error)""#),
            format!(r#"{start}"(?:method|params)""#),
            start,
            r#"(?-u)\{\s*"(?:jsonrpc|id|result|error)""#.into(),
        ]
        .map(|pattern| Regex::new(&pattern).expect("a valid pattern"))
    });
    let [id_first, id_last, response, request, envelope, opening] = &*PATTERNS;
    if let Some(found) = opening.find(head).filter(|found| found.start() > 0 && !envelope.is_match(head))
        && let Malformed { id, shape: Shape::Response, error } =
            malformed(head.split_at(found.start()).1, tail, error.clone())
    {
        return Malformed { id, shape: Shape::QuotedResponse, error };
    }
    let id = id_first.captures(head).or_else(|| id_last.captures(last(tail)).filter(|_| envelope.is_match(head)));
    let id = id.and_then(|found| Json::parse(found.get(1)?.as_bytes().to_vec()).ok());
    let shapes = [(request, Shape::Request), (response, Shape::Response)];
    let shape =
        shapes.into_iter().find(|(pattern, _)| pattern.is_match(head)).map_or(Shape::Unclear, |(_, shape)| shape);
    Malformed { id, shape, error }
}
