//! How two pins differ, for a person to judge.

use std::collections::BTreeMap;

use counterfoil_core::json::Json;
use counterfoil_core::text::visible;
use serde::Serialize;
use similar::TextDiff;

use super::{Pin, Text, is_same};
use crate::code::CodePin;
use crate::mcp::List;

#[derive(Debug, Serialize)]
pub struct Change {
    /// Such as "code", or "tool read_file".
    pub what: String,
    /// "added", "changed" or "removed".
    pub how: &'static str,
    /// Lines that begin with `+`, `-` or a space, with nothing invisible in them.
    pub diff: Vec<String>,
}

impl Change {
    pub fn between(old: &Pin, new: &Pin) -> Vec<Self> {
        let code = |pin: &Pin| pin.code.iter().flat_map(CodePin::lines).chain(pin.origin.clone()).collect::<Vec<_>>();
        let is_changed = old.code != new.code || old.origin != new.origin;
        let mut changes = Vec::from_iter(is_changed.then(|| Self::new("code".into(), &code(old), &code(new))));
        let (old, new) = (by_subject(old), by_subject(new));
        for what in new.keys().chain(old.keys().filter(|what| !new.contains_key(*what))) {
            let [old, new] = [&old, &new].map(|all| all.get(what).map_or(&[][..], Vec::as_slice));
            let lacks =
                |some: &[&Json], others: &[&Json]| some.iter().any(|it| !others.iter().any(|other| is_same(it, other)));
            if lacks(old, new) || lacks(new, old) {
                let [old, new] =
                    [old, new].map(|texts| texts.iter().flat_map(|text| lines("", text)).collect::<Vec<_>>());
                changes.push(Self::new(what.clone(), &old, &new));
            }
        }
        changes
    }

    fn new(what: String, old: &[String], new: &[String]) -> Self {
        let how = if old.is_empty() {
            "added"
        } else if new.is_empty() {
            "removed"
        } else {
            "changed"
        };
        let [old, new] = [old, new].map(|lines| lines.iter().map(String::as_str).collect::<Vec<_>>());
        let diff = TextDiff::from_slices(&old, &new);
        let near_changes = diff.grouped_ops(1).into_iter().flatten();
        let lines = near_changes.flat_map(|op| diff.iter_changes(&op).collect::<Vec<_>>());
        Self { what, how, diff: lines.map(|line| format!("{} {}", line.tag(), visible(line.value()))).collect() }
    }
}

fn by_subject(pin: &Pin) -> BTreeMap<String, Vec<&Json>> {
    let instructions =
        pin.offer.instructions.iter().chain(&pin.variants.instructions).map(|it| ("instructions".into(), it));
    let named = |list: List| {
        pin.definitions(list).map(move |it| (format!("{} {}", list.kind(), it.name().unwrap_or_default()), it))
    };
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (what, Text(json)) in instructions.chain(named(List::Tools)).chain(named(List::Prompts)) {
        all.entry(what).or_default().push(json);
    }
    all
}

/// A line for each value, under its whole path, and for each line of a text. Keys are sorted.
fn lines(path: &str, json: &Json) -> Vec<String> {
    let label = if path.is_empty() { String::new() } else { format!("{}: ", path.trim_start_matches('.')) };
    if let Some(object) = json.as_object().filter(|object| !object.is_empty()) {
        let mut members: Vec<_> = object.iter().collect();
        members.sort_by(|(a, _), (b, _)| a.cmp(b));
        return members.iter().flat_map(|(key, value)| lines(&format!("{path}.{key}"), value)).collect();
    }
    match json.as_str() {
        // The quotes show where padding ends.
        Some(text) => text.split('\n').map(|line| format!("{label}\"{line}\"")).collect(),
        None => vec![format!("{label}{json}")],
    }
}
