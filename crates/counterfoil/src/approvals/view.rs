//! A waiting call as its approver sees it: all of it, with nothing invisible.

use counterfoil_core::approval::Answer;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::text::visible;
use counterfoil_store::Pending;
use serde_json::json;

/// Such as "helper (for lead) asks to call files__write_file".
pub fn summary(pending: &Pending) -> String {
    let question = &pending.proposal.question;
    let who = match question.agents.split_last() {
        Some((agent, delegators @ [_, ..])) => format!("{agent} (for {})", delegators.join(", for ")),
        _ => question.agents.concat(),
    };
    let verb = if question.method == "tools/call" { "call" } else { "read" };
    visible(&format!("{who} asks to {verb} {}", question.name)).into()
}

pub fn lines(pending: &Pending) -> Vec<String> {
    let question = &pending.proposal.question;
    let mut lines = vec![summary(pending)];
    for (name, value) in pending.arguments.as_object().unwrap_or_default().iter() {
        // Names and values keep their quotes, and lines their bar, so that none can pass for a line of ours.
        let name = Json::of(&name);
        match value.as_str().filter(|text| text.contains('\n')) {
            Some(text) => {
                lines.push(format!("    {name}:"));
                lines.extend(text.split('\n').map(|line| format!("      │{line}")));
            }
            None => lines.push(format!("    {name}: {}", value.compact())),
        }
    }
    let facts = [
        ("Its stated purpose", question.intent.as_ref().map(|intent| Json::of(&intent.purpose).to_string())),
        ("Its stated maximum", question.intent.as_ref().and_then(|intent| Some(intent.max_amount?.to_string()))),
        ("Price", question.price.map(|price| price.to_string())),
        ("Why you are asked", Some(question.reason.clone())),
        ("Needs", Some(question.who_decides())),
        ("Approved by", Some(approvers(pending).join(", ")).filter(|names| !names.is_empty())),
    ];
    lines.extend(facts.into_iter().filter_map(|(label, fact)| Some(format!("  {label}: {}", fact?))));
    lines.iter().map(|line| visible(line).into()).collect()
}

pub fn json(pending: &Pending) -> Object {
    let (proposal, question) = (&pending.proposal, &pending.proposal.question);
    let state = match pending.rejected_by() {
        Some(_) => "rejected",
        None if pending.is_approved() => "approved",
        None => "waiting",
    };
    let fields = Json::from(json!({
        "id": proposal.id,
        "state": state,
        "time": proposal.time,
        "deadline": proposal.deadline,
        "agent": question.agents.last(),
        "agents": question.agents,
        "method": question.method,
        "tool": question.name,
        "intent": question.intent,
        "price": question.price,
        "reason": question.reason,
        "quorums": question.quorums,
        "approved_by": approvers(pending),
        "proposal": pending.signed,
    }));
    fields.as_object().unwrap_or_default().with("arguments", pending.arguments.clone())
}

/// The command that approves it.
pub fn command(pending: &Pending) -> String {
    let is_owners = pending.proposal.question.is_met_by(&[counterfoil_core::approval::OWNER]);
    format!("counterfoil approve {}{}", pending.proposal.id, if is_owners { "" } else { " --key KEY_FILE" })
}

fn approvers(pending: &Pending) -> Vec<&str> {
    pending.votes.iter().filter(|vote| vote.answer == Answer::Approve).map(|vote| vote.approver.as_str()).collect()
}
