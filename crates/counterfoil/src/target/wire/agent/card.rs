//! A remote agent's card, as the definition of its one tool.

use counterfoil_core::digest::Digest;
use counterfoil_core::json::{Json, Object};
use serde_json::{Value, json};

const TOOL: &str = "send_message";

/// What a model reads of the card is in the description. The rest is pinned by its digest.
pub fn as_tool(card: &Object) -> Json {
    let line = |about: &Object| {
        format!("{}: {}", about.str("name").unwrap_or_default(), about.str("description").unwrap_or_default())
    };
    let skills: String =
        card.list("skills").map(|skill| format!("\n- {}", line(&skill.as_object().unwrap_or_default()))).collect();
    let mut unsigned = card.clone();
    // Some signatures differ each time that they are made.
    unsigned.remove("signatures");
    let mut content: Value = unsigned.to_json().decode().unwrap_or_default();
    content.sort_all_objects();
    let string = |description| json!({"type": "string", "description": description});
    Json::from(json!({
        "name": TOOL,
        "description": format!("Sends a message to the agent {}{skills}", line(card)),
        "inputSchema": {
            "type": "object",
            "properties": {
                "message": string("What to ask of the agent, or your answer to it."),
                "data": {"type": "object", "description": "Structured input, if the agent takes any."},
                "conversation": string("Any name. The agent remembers earlier messages that had the same."),
                "task_id": string("From a result in which the agent asked for more input."),
                "cancel": {"type": "boolean", "description": "Give up that task, instead of answering."},
            },
            "additionalProperties": false,
        },
        "_meta": {"counterfoil/card": Digest::of_value("card", &content)},
    }))
}
