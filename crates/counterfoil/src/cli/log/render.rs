//! Entries of the log, for people and as JSON.

use std::io;
use std::time::Duration;

use anyhow::Result;
use counterfoil::context::tokenizer;
use counterfoil_core::event::{Action, Erased};
use counterfoil_core::inbox::{Delivery, Step};
use counterfoil_core::json::{Json, Object};
use counterfoil_core::log::{Archive, Flaw};
use counterfoil_core::plan::{Plan, Planning};
use counterfoil_core::receipt::{Entry, Outcome, Receipt, names_a_place};
use counterfoil_core::rules::Decision;
use counterfoil_core::text::clip;
use counterfoil_store::Row;

use crate::cli::output::{self, local_time};

const MAX_SHOWN_ARGUMENTS: usize = 5;

pub fn in_brief(row: &Row, entry: &Entry, as_json: bool) -> io::Result<()> {
    warn_if_changed(row, entry);
    if as_json {
        return output::json(fields(row, entry));
    }
    let arguments = row.payload.as_ref().map_or("(arguments erased)".into(), |payload| summary(&payload.arguments));
    output::line(format_args!("{:>4}  {}", row.index, sentence(entry, &arguments)))
}

pub fn in_full(row: &Row, archive: &dyn Archive, as_json: bool) -> Result<()> {
    let entry = row.entry()?;
    warn_if_changed(row, &entry);
    let mut fields = fields(row, &entry);
    if let Some(payload) = &row.payload {
        fields.set("arguments_salt", hex::encode(payload.salt.of_arguments()).as_str());
        fields.set("result_salt", hex::encode(payload.salt.of_result()).as_str());
    }
    if let Entry::Receipt(receipt) = &entry
        && let Some(id) = receipt.intent.grounds.plan
    {
        match Plan::verify(id, &|id| archive.blob(id)) {
            Ok((plan, planning)) => {
                fields.set("routed", why_there(&plan, planning.as_ref()).as_str());
                [("plan_content", Json::of(&plan)), ("planning", Json::of(&planning))]
                    .into_iter()
                    .filter(|_| as_json)
                    .for_each(|(key, value)| fields.set(key, value));
            }
            Err(cause) => tracing::warn!("{}", Flaw::Unexplained { index: row.index, cause }),
        }
    }
    fields.set("jws", row.signed.as_str());
    Ok(if as_json { output::json(fields) } else { output::fields(&fields) }?)
}

fn why_there(plan: &Plan, planning: Option<&Planning>) -> String {
    let Some(Planning { choice, .. }) = planning else {
        return format!("to {}, as the caller chose", plan.target.name);
    };
    let fallbacks = plan.fallbacks.iter().map(|target| format!("; else to {}", target.name));
    let excluded = choice.excluded.iter().map(|(name, exclusion)| format!("; not to {name}, as {exclusion}"));
    format!("to {}, as {}{}", plan.target.name, choice.reason, fallbacks.chain(excluded).collect::<String>())
}

fn warn_if_changed(row: &Row, entry: &Entry) {
    if let (Entry::Receipt(receipt), Some(payload)) = (entry, &row.payload)
        && !payload.belongs_to(&receipt.intent)
    {
        tracing::warn!("{}; do not believe them", Flaw::ChangedPayload(row.index));
    }
}

/// Who did what, and how it went.
pub fn sentence(entry: &Entry, arguments: &str) -> String {
    match entry {
        Entry::Receipt(receipt) => {
            let intent = &receipt.intent;
            let words = [intent.method.as_deref(), intent.tool.as_deref(), Some(arguments).filter(|it| !it.is_empty())];
            let what = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
            let delegators: String =
                intent.grounds.via.iter().rev().map(|via| format!(" (for {})", via.agent)).collect();
            let others =
                intent.grounds.count.map(|count| format!(" (the first of {count} refusals)")).unwrap_or_default();
            format!("{}  {}{delegators}  {what}  → {}{others}", local_time(intent.time), intent.agent, ending(receipt))
        }
        Entry::Event(event) => format!("{}  {}  {}", local_time(event.time), event.agent, deed(&event.action)),
    }
}

fn deed(action: &Action) -> String {
    match action {
        Action::Erase { erased: Erased::All } => "erased the arguments of all calls above".into(),
        Action::Erase { erased: Erased::Before(time) } => {
            format!("erased the arguments of calls before {}", local_time(*time))
        }
        Action::Erase { erased: Erased::Receipt(id) } => format!("erased the arguments of {id}"),
        Action::Revoke { token } => format!("revoked the token {token}"),
        Action::Stop => "stopped all calls".into(),
        Action::Resume => "allowed calls again".into(),
        Action::Rotate { key, .. } => format!("rotated the log's key to {key}"),
        Action::Approve { proposal } => format!("approved {proposal}"),
        Action::Reject { proposal } => format!("rejected {proposal}"),
        Action::Grant { grant, to, tool, expires } => {
            format!("allowed {to} calls of {tool} until {} ({grant})", local_time(*expires))
        }
        Action::Close { run } => format!("closed the run {run}"),
        Action::Expose { run, class, source } => {
            format!("reads {class} data from {source}, which the run {run} now holds")
        }
        Action::Withdraw { grant } => format!("withdrew the grant {grant}"),
        Action::Handoff { capsule, to, step, .. } => match **step {
            Step::Sent { parent: Some(parent), is_reply: true, .. } => {
                format!("sent {to} {capsule}, in reply to {parent}")
            }
            Step::Sent { hop, .. } => format!("sent {to} {capsule} (hop {hop})"),
            Step::Delivered { attempt, until, delivery: Delivery { bytes, tokens, .. } } => {
                let verb = if until.is_some() { "took" } else { "took and acknowledged" };
                format!("{verb} {capsule} (attempt {attempt}; {bytes} bytes, {tokens} {} tokens)", tokenizer::NAME)
            }
            Step::Extended { until } => format!("keeps {capsule} until {}", local_time(until)),
            Step::Acknowledged => format!("acknowledged {capsule}"),
            Step::Returned => format!("gave back {capsule}"),
            Step::Lapsed => format!("lost its lease of {capsule}"),
            Step::DeadLettered { cause } => format!("has the dead letter {capsule}, as {cause}"),
            Step::Requeued => format!("requeued {capsule}"),
            Step::Dropped => format!("dropped {capsule}"),
        },
    }
}

fn ending(receipt: &Receipt) -> String {
    let took =
        receipt.duration_us.map(|micros| format!(" ({:.1?})", Duration::from_micros(micros))).unwrap_or_default();
    let cut = receipt.tokens.filter(|tokens| tokens.left_out_estimate > 0);
    let cut = cut.map(|tokens| format!(", cut to {} {} tokens", tokens.delivered, tokenizer::NAME)).unwrap_or_default();
    match (receipt.intent.decision, receipt.outcome) {
        (Decision::Deny, _) => format!("refused: {}", receipt.intent.reason),
        (Decision::Ask, _) => format!("not run, needs approval: {}", receipt.intent.reason),
        (Decision::Allow, _) if let Some(first) = receipt.intent.grounds.repeats => {
            format!("a repeat, given the answer of {first}")
        }
        (Decision::Allow, Outcome::NotRun) => "allowed, but not run".into(),
        (Decision::Allow, Outcome::Unknown) => format!("unknown: it may have run{took}"),
        (Decision::Allow, outcome) => match &receipt.intent.grounds.approved_by[..] {
            [] => format!("{outcome}{took}{cut}"),
            approvers => format!("{outcome}{took}{cut}, approved by {}", approvers.join(", ")),
        },
    }
}

fn summary(arguments: &Json) -> String {
    let Some(object) = arguments.as_object() else { return clip(arguments.text(), 80).into() };
    let mut members: Vec<_> = object.iter().collect();
    // What a call was done to comes first, and is cut last.
    members.sort_by_key(|(key, _)| !names_a_place(key));
    let more = (members.len() > MAX_SHOWN_ARGUMENTS).then(|| "…".into());
    let shown = members.iter().take(MAX_SHOWN_ARGUMENTS).map(|(key, value)| {
        // Quotes stay wherever a value could pass for more of the line.
        let bare = value.as_str().filter(|text| !text.is_empty() && !text.contains(char::is_whitespace));
        format!(
            "{}={}",
            clip(key, 40),
            clip(&bare.unwrap_or(value.text().into()), if names_a_place(key) { 400 } else { 60 })
        )
    });
    shown.chain(more).collect::<Vec<_>>().join(" ")
}

/// The receipt's own fields, but with the readable arguments under `arguments`.
fn fields(row: &Row, entry: &Entry) -> Object {
    let signed = Json::of(entry).as_object().unwrap_or_default();
    let renamed = |key: &str| match key {
        "arguments" | "kept" | "evidence" | "result" | "rules" => format!("{key}_digest"),
        _ => key.into(),
    };
    let mut fields: Object = signed.iter().map(|(key, value)| (renamed(&key), value.clone())).collect();
    if let Entry::Receipt(_) = entry {
        let arguments = row.payload.as_ref().map(|payload| &payload.arguments);
        // Arguments that were refused for their form could mislead, or overflow, whatever reads this.
        let is_plain = |it: &&Json| it.check_strict(100).is_ok();
        let as_text = || arguments.map(|it| it.text().into());
        fields.set("arguments", arguments.filter(is_plain).cloned().or_else(as_text).unwrap_or(Json::NULL));
        row.payload
            .iter()
            .filter_map(|payload| payload.evidence.clone())
            .for_each(|evidence| fields.set("evidence", evidence));
        fields.set_default("method", "tools/call");
        fields.set_default("tool", arguments.and_then(|it| it.get("uri")).unwrap_or(Json::NULL));
    }
    fields.with("index", Json::of(&row.index))
}
