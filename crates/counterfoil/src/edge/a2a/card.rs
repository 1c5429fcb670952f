//! The gateway's card, whose skills are the caller's tools; and the cards of agents that have an inbox.

use counterfoil_core::json::Json;
use serde_json::{Value, json};

use crate::a2a;
use crate::gateway::Gateway;

pub const HOW_TO_CALL: &str =
    r#"To call a tool, send a data part {"tool": NAME, "arguments": {…}}, or the same as text."#;

pub struct About {
    name: String,
    description: String,
    skills: Value,
}

pub fn of_tools(tools: &[Json]) -> About {
    About {
        name: "Counterfoil".into(),
        description: format!("Tools behind a gateway, with a signed receipt for every call. {HOW_TO_CALL}"),
        skills: tools.iter().map(skill).chain(tools.is_empty().then(none)).collect(),
    }
}

pub fn of_inbox(name: &str) -> About {
    let description = format!("Puts your message in the inbox of {name}. The task completes with its reply.");
    About {
        name: name.into(),
        skills: json!([{"id": "task", "name": "task", "description": description, "tags": ["handoff"]}]),
        description,
    }
}

/// It holds no number and nothing empty, so that with its keys sorted it is in the form of RFC 8785 for every verifier.
pub fn signed(gateway: &Gateway, url: &str, about: About) -> counterfoil_store::Result<Json> {
    let mut card = json!({
        "name": about.name,
        "description": about.description,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": a2a::VERSION}],
        "capabilities": {"streaming": true, "pushNotifications": false},
        "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"token": {"list": ["tools"]}}}],
        "defaultInputModes": ["application/json", "text/plain"],
        "defaultOutputModes": ["application/json", "text/plain"],
        "skills": about.skills,
    });
    card.sort_all_objects();
    let card = Json::from(card);
    let (protected, signature) = gateway.sign_detached("JOSE", card.text())?;
    Ok(card
        .as_object()
        .unwrap_or_default()
        .with("signatures", json!([{"protected": protected, "signature": signature}]))
        .into())
}

/// A card must have a skill.
fn none() -> Value {
    json!({"id": "none", "name": "none", "description": "This caller has no tools.", "tags": ["none"]})
}

/// A skill has no place for a schema but its description.
fn skill(tool: &Json) -> Value {
    let tool = tool.as_object().unwrap_or_default();
    let (name, schema) = (tool.str("name"), tool.object("inputSchema").to_json());
    let description = format!("{}\nArguments: {schema}", tool.str("description").unwrap_or_default());
    json!({"id": name, "name": name, "description": description.trim(), "tags": ["tool"]})
}
