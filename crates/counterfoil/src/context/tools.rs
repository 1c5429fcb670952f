//! The built-in tools, as a model is told of them.

use std::path::PathBuf;
use std::sync::Arc;

use counterfoil_core::json::Object;
use serde_json::json;

use crate::handoff::Operation;
use crate::target::Item;

pub const PREFIX: &str = "context";

#[derive(Clone, Copy, PartialEq)]
pub enum BuiltIn {
    Read,
    Expand,
    Search,
    /// Stands for the tool that it names, and is gone before a call is judged.
    Call,
    Handoff(Operation),
}

impl BuiltIn {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Read, Self::Expand, Self::Search, Self::Call]
            .into_iter()
            .chain(Operation::ALL.map(Self::Handoff))
            .find(|tool| tool.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "context__read",
            Self::Expand => "context__expand",
            Self::Search => "tool_search",
            Self::Call => "tool_call",
            Self::Handoff(operation) => operation.name(),
        }
    }

    /// The others show only what a caller has been given, or would have been listed.
    pub fn needs_grant(self) -> bool {
        matches!(self, Self::Read | Self::Handoff(_))
    }

    pub fn is_read_only(self) -> bool {
        !matches!(self, Self::Handoff(operation) if !operation.is_read_only())
    }

    pub fn item(self, roots: &[PathBuf]) -> Arc<Item> {
        let roots = roots.iter().map(|root| root.to_string_lossy()).collect::<Vec<_>>().join(", ");
        let string = |description: &str| json!({"type": "string", "description": description});
        let lines = string(r#"A range of lines, such as "10-20" or "10-"."#);
        let max_tokens = json!({"type": "integer", "minimum": 100});
        let (description, required, properties): (_, &[_], _) = match self {
            Self::Handoff(operation) => {
                let (required, properties) = operation.arguments();
                (operation.description().into(), required, properties)
            }
            Self::Read => (
                format!(
                    "Reads a text file beneath these folders: {roots}\nFor a long one, get its outline first, and then the lines that you need."
                ),
                &["path"],
                json!({
                    "path": string("An absolute path, or one relative to such a folder."),
                    "mode": {"type": "string", "enum": ["full", "lines", "outline"]},
                    "lines": lines,
                    "max_tokens": max_tokens,
                }),
            ),
            Self::Expand => (
                "Returns more of a result that was cut, or a note or file of a handoff: a range of it, or the lines that match a pattern.".into(),
                &["handle"],
                json!({
                    "handle": string("From the notice of the cut, or a digest."),
                    "lines": lines,
                    "bytes": string("A range of bytes, from 0."),
                    "pattern": string("A regular expression."),
                    "structured": {"type": "boolean", "description": "Use its structured content, not its text."},
                    "max_tokens": max_tokens,
                }),
            ),
            Self::Search => (
                "Finds the tools for a task, best first, with their definitions. Use one through tool_call.".into(),
                &["query"],
                json!({"query": string("What you want to do, or a tool's name."), "limit": {"type": "integer", "default": 5}}),
            ),
            Self::Call => (
                "Calls a tool that tool_search or a result has named.".into(),
                &["name"],
                json!({"name": {"type": "string"}, "arguments": {"type": "object"}}),
            ),
        };
        let mut definition = Object::default()
            .with("name", self.name())
            .with("description", description.as_str())
            .with("inputSchema", json!({"type": "object", "properties": properties, "required": required}));
        if self != Self::Call {
            definition.set("annotations", json!({"readOnlyHint": self.is_read_only(), "openWorldHint": false}));
        }
        Arc::new(Item { name: self.name().into(), definition, mirrors: Vec::new() })
    }
}
