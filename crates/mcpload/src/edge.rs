//! One call in the shape of a gateway's other edges: function calling, and A2A.

use serde_json::{Value, json};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Edge {
    Openai,
    OpenaiChat,
    Anthropic,
    A2a,
}

impl Edge {
    pub fn request(self, number: u64, tool: &str, text: &str) -> Value {
        let (id, call, arguments) = (format!("response_{number}"), format!("call_{number}"), json!({"text": text}));
        match self {
            Self::Openai => {
                let item =
                    json!({"type": "function_call", "call_id": call, "name": tool, "arguments": arguments.to_string()});
                json!({"id": id, "output": [item]})
            }
            Self::OpenaiChat => {
                let function = json!({"name": tool, "arguments": arguments.to_string()});
                json!({"id": id, "choices": [{"message": {"tool_calls": [{"id": call, "type": "function", "function": function}]}}]})
            }
            Self::Anthropic => {
                json!({"id": id, "content": [{"type": "tool_use", "id": call, "name": tool, "input": arguments}]})
            }
            Self::A2a => {
                let parts = json!([{"data": {"tool": tool, "arguments": arguments}}]);
                let params = json!({"message": {"messageId": call, "role": "ROLE_USER", "parts": parts}});
                json!({"jsonrpc": "2.0", "id": number, "method": "SendMessage", "params": params})
            }
        }
    }

    pub fn text_in(self, answer: &Value) -> Option<&str> {
        let pointer = match self {
            Self::Openai => "/items/0/output",
            Self::OpenaiChat | Self::Anthropic => "/items/0/content",
            Self::A2a => "/result/task/artifacts/0/parts/0/text",
        };
        answer.pointer(pointer)?.as_str()
    }
}
