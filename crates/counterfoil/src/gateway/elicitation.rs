//! Asks the owner in their own client.

use std::sync::LazyLock;

use counterfoil_core::approval::Answer;
use counterfoil_core::digest::Digest;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::text::visible;
use counterfoil_store::Pending;
use serde_json::json;
use uuid::Uuid;

use super::Access;
use crate::approvals::{self, GRANT_LASTS, Similar, view};
use crate::state::new_secret;

pub const METHOD: &str = "elicitation/create";
/// Marks a `requestState` as ours, and is the key of the question.
const OURS: &str = "counterfoil/approval";

/// The answer that a client of the stateless era sends with its retry.
pub struct EarlyAnswer {
    pub proposal: Uuid,
    pub response: Json,
}

impl EarlyAnswer {
    /// Only a client that was shown the question has its state.
    pub fn take_from(params: &mut Object) -> Option<Self> {
        let state = params.str("requestState")?;
        let proposal = state.strip_prefix(OURS)?.split(' ').nth(1)?.parse().ok().filter(|id| state_of(*id) == state)?;
        params.remove("requestState");
        Some(Self {
            proposal,
            response: params.remove("inputResponses").and_then(|all| all.get(OURS)).unwrap_or(Json::NULL),
        })
    }
}

pub fn question(pending: &Pending) -> Object {
    let mut choices = vec![json!({"const": "once", "title": "Only this call"})];
    if let Ok(scope) = approvals::similar_calls(pending, None) {
        let limits =
            if scope.args.is_empty() { "with any arguments".into() } else { format!("when {}", scope.conditions()) };
        choices.push(json!({"const": "similar", "title": visible(&format!("This tool for {GRANT_LASTS}, {limits}"))}));
    }
    // Some clients accept a form with no fields without showing it.
    let schema = json!({"type": "object", "properties": {"allow": {"type": "string", "title": "Allow", "oneOf": choices, "default": "once"}}});
    let message =
        format!("Counterfoil: {}\nAccept to approve it, or decline to reject it.", view::lines(pending).join("\n"));
    Object::default().with("message", message.as_str()).with("requestedSchema", schema)
}

/// The stateless era asks by a result.
pub fn as_result(pending: &Pending) -> Object {
    let request = Object::default().with("method", METHOD).with("params", question(pending));
    let result = Object::default()
        .with("resultType", "input_required")
        .with("inputRequests", Object::default().with(OURS, request));
    result.with("requestState", state_of(pending.proposal.id).as_str())
}

fn state_of(proposal: Uuid) -> String {
    static SECRET: LazyLock<String> = LazyLock::new(new_secret);
    format!("{OURS} {proposal} {}", Digest::of(&[SECRET.as_bytes(), proposal.as_bytes()]))
}

impl Access {
    pub(super) fn can_ask_owner(&self) -> bool {
        let takes_forms = |modes: Json| modes.get("form").is_some() || modes.is_object() && modes.get("url").is_none();
        self.caller.speaks_for_owner && self.dialect.capabilities.get("elicitation").is_some_and(takes_forms)
    }

    /// Returns whether it was an answer. Closing the dialog is none.
    pub(super) async fn take_owners_answer(&self, pending: Pending, response: &Json) -> bool {
        let text = |keys: &[&str]| response.at(keys).and_then(|text| text.decode::<String>());
        let answer = match text(&["action"]).as_deref() {
            Some("accept") => Answer::Approve,
            Some("decline") => Answer::Reject,
            _ => return false,
        };
        if !self.gateway.setup().approvals.in_client
            || !pending.proposal.question.is_met_by(&[counterfoil_core::approval::OWNER])
        {
            return false;
        }
        let similar = (text(&["content", "allow"]).as_deref() == Some("similar"))
            .then_some(Similar { lasts: GRANT_LASTS, under: None });
        let state = self.gateway.host.state.clone();
        let record = self.gateway.blocking(move |store| {
            let signature = approvals::owners_signature(&state, &pending, answer)?;
            approvals::answer(store, pending, &signature, similar).map(drop)
        });
        record.await.inspect_err(|error| tracing::warn!("the owner's answer was not taken: {error}")).is_ok()
    }
}
