//! Finds the calls in a model's response, or in any part of it that a program may have kept.

use counterfoil_core::json::{Json, Object};

use super::Format;
use crate::mcp::meta;

const MAX_CALLS: usize = 1000;
/// Each call gets a copy.
const MAX_SHARED: usize = 16 << 20;

pub struct Batch {
    pub(super) format: Format,
    pub(super) calls: Vec<Wanted>,
    /// For every call, unless its own `_meta` says otherwise.
    pub meta: Object,
}

pub(super) struct Wanted {
    pub id: String,
    pub name: Json,
    pub arguments: Json,
    pub meta: Object,
    /// Why it cannot be made.
    pub flaw: Option<String>,
}

impl Batch {
    pub fn read(format: Format, body: &Json) -> Result<Self, String> {
        let response = body.as_object().unwrap_or_default();
        let calls =
            format.calls_in(body, &response).ok_or("the body must be a model's response, or a list of its calls")?;
        let is_meant =
            |other: &Format| calls.is_empty() && other.calls_in(body, &response).is_some_and(|it| !it.is_empty());
        if let Some(other) = Format::ALL.into_iter().find(is_meant) {
            return Err(format!("these calls are in the format {}, not {}", other.name(), format.name()));
        }
        if response
            .list("choices")
            .filter(|choice| choice.at(&["message", "tool_calls"]).is_some_and(|it| it != Json::NULL))
            .count()
            > 1
        {
            return Err("several choices have calls; send only the message that you chose".into());
        }
        if calls.len() > MAX_CALLS {
            return Err(format!("a request may have {MAX_CALLS} calls"));
        }
        let is_whole = ["output", "choices", "content"].into_iter().any(|key| response.get(key).is_some());
        // Some local servers draw their responses' ids from a few hundred.
        let stamp =
            ["id", "created", "created_at"].map(|key| response.get(key).filter(|it| is_whole && **it != Json::NULL));
        let scope = stamp.iter().any(Option::is_some).then(|| Json::of(Json::of(&stamp).with_whole_numbers().text()));
        let model = response.get("model").filter(|model| model.as_str().is_some_and(|id| !id.is_empty())).cloned();
        let meta =
            Object::default().with_some("counterfoil/idempotency_scope", scope).with_some("counterfoil/model", model);
        let shared = response.object("_meta");
        if shared.get(meta::IDEMPOTENCY_KEY).is_some() {
            return Err("an idempotency key is for one call, so it goes in that call's `_meta`".into());
        }
        let meta = meta.merged(&shared);
        if meta.encoded_len() * calls.len() > MAX_SHARED {
            return Err("the `_meta` that the calls share is too long for so many".into());
        }
        Ok(Self { format, calls, meta })
    }

    pub fn has_several_calls(&self) -> bool {
        self.calls.len() > 1
    }
}

impl Format {
    fn calls_in(self, body: &Json, response: &Object) -> Option<Vec<Wanted>> {
        let choices = response.list("choices").filter_map(|choice| choice.get("message")?.as_object());
        let messages: Vec<_> = choices.collect();
        let lists = messages
            .iter()
            .chain([response])
            .flat_map(|holder| ["output", "tool_calls", "content", "items"].map(|key| holder.list(key)));
        let items: Vec<_> = match body.as_array() {
            Some(items) => items.collect(),
            None if body.is_object() => lists.flatten().collect(),
            None => return None,
        };
        let (last, is_cut) = (items.len(), was_cut_off(response));
        let wanted = |(place, item): (usize, Json)| self.call_in(&item.as_object()?, is_cut && place == last);
        let calls: Vec<_> = (1..).zip(items).filter_map(wanted).chain(self.call_in(response, false)).collect();
        let is_response = || {
            ["output", "choices", "content", "items", "role", "type", "function"]
                .into_iter()
                .any(|key| response.get(key).is_some())
        };
        (!calls.is_empty()
            || !body.is_object()
            || is_response() && response.get("error").is_none_or(|error| *error == Json::NULL))
        .then_some(calls)
    }

    fn call_in(self, item: &Object, is_cut: bool) -> Option<Wanted> {
        let (id, function) = match (self, item.str("type").as_deref()) {
            (Self::Openai, Some("function_call")) => ("call_id", item.clone()),
            (Self::OpenaiChat, Some("function") | None) => ("id", item.get("function")?.as_object()?),
            (Self::Anthropic, Some("tool_use")) => ("id", item.clone()),
            _ => return None,
        };
        let given =
            function.get(if self == Self::Anthropic { "input" } else { "arguments" }).cloned().unwrap_or(Json::NULL);
        let (arguments, flaw) = match given.as_str() {
            Some(text) if text.trim().is_empty() => (Json::EMPTY_OBJECT, None),
            Some(text) => match Json::parse(text.into_owned()) {
                Ok(arguments) => (arguments, None),
                Err(error) => (given.clone(), Some(format!("its arguments are {error}"))),
            },
            None => (given.clone(), None),
        };
        // What was written before the cut may be valid, and yet not all that was meant.
        let is_cut = is_cut || matches!(item.str("status").as_deref(), Some("incomplete" | "in_progress"));
        Some(Wanted {
            id: item.str(id).unwrap_or_default().into(),
            name: function.get("name").cloned().unwrap_or(Json::NULL),
            meta: item.object("_meta"),
            flaw: is_cut
                .then(|| "the model's response was cut off within this call, so it was not made".into())
                .or(flaw),
            arguments,
        })
    }
}

fn was_cut_off(response: &Object) -> bool {
    let reasons = response
        .list("choices")
        .filter_map(|choice| choice.get("finish_reason"))
        .chain(response.get("stop_reason").cloned());
    let cuts = ["max_tokens", "model_context_window_exceeded", "refusal", "length", "content_filter"];
    reasons.into_iter().any(|reason| reason.as_str().is_some_and(|reason| cuts.contains(&&*reason)))
}
