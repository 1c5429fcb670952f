//! Shortens structured content, and keeps it valid under its tool's output schema.

use boon::{Compiler, Schemas, SchemeUrlLoader};
use counterfoil_core::json::{Json, Object};
use serde_json::Value;

use super::fit::ASK_FOR_STRUCTURED;
use super::notice::Handle;
use super::{boundary, tokenizer};
use crate::mcp::meta;

/// Ids, dates and the like would be wrong if they were cut, not just short.
const SHORTEST_CUT_STRING: usize = 80;
const MAX_DEPTH: usize = 32;
const LEAST_MEMBER_BYTES: usize = 24;
/// More than most JSON has, so the first try is seldom too short.
const BYTES_PER_TOKEN: usize = 5;

/// The value within `room` tokens, and their number. None if no such value is valid.
pub fn shrink(value: &Json, schema: Option<&Json>, room: usize, handle: Handle) -> Option<(Json, usize)> {
    // Some clients show a model only this and not the notice, so it says what it can within its schema.
    let pointer = format!("cut; for all of it: {}", handle.call(ASK_FOR_STRUCTURED));
    let ways = [("…".into(), true), (format!("… [{pointer}]"), false), ("…".into(), false)];
    let mut shortened = ways.into_iter().filter_map(|(ending, adds_member)| {
        let (mut short, mut bytes) = (value.clone(), (room * BYTES_PER_TOKEN).min(value.text().len()));
        while bytes > 0 {
            short = shorten(&short, bytes, &ending, MAX_DEPTH);
            let marked =
                if adds_member { short.as_object()?.with(meta::REST, pointer.as_str()).into() } else { short.clone() };
            // Far too long is as good as any exact count.
            let tokens = tokenizer::count(tokenizer::start_of(marked.text(), (room + 1) * tokenizer::LONGEST_TOKEN));
            if tokens <= room {
                return Some((marked, tokens));
            }
            bytes = bytes.min(short.text().len()) * room / tokens * 49 / 50;
        }
        None
    });
    shortened.find(|(short, _)| schema.is_none_or(|schema| is_valid(short, schema) == Some(true)))
}

/// Drops the ends of lists and long strings, so as to come near `bytes`.
fn shorten(value: &Json, bytes: usize, ending: &str, depth: usize) -> Json {
    if value.text().len() <= bytes.max(if value.is_string() { SHORTEST_CUT_STRING } else { 0 }) || depth == 0 {
        return value.clone();
    }
    if value.is_string() {
        let text = value.str_start(bytes);
        let start = tokenizer::start_of(&text, bytes.min(text.len()).saturating_sub(ending.len() + 1));
        let start = tokenizer::start_of(start, boundary::of_line(start).unwrap_or(start.len()));
        return [start, ending].concat().as_str().into();
    }
    let mut left = bytes;
    let mut take = |length: usize| left.checked_sub(length + 1).map(|less| left = less).is_some();
    if let Some(elements) = value.as_array() {
        let mut elements = elements.peekable();
        return match elements.peek().filter(|first| first.text().len() >= bytes) {
            Some(first) if bytes > SHORTEST_CUT_STRING => Json::array([&shorten(first, bytes, ending, depth - 1)]),
            _ => Json::array(&elements.take_while(|it| take(it.text().len())).collect::<Vec<_>>()),
        };
    }
    let Some(object) = value.as_object() else { return value.clone() };
    let mut members: Vec<_> = object.iter().map(|(key, value)| (key, value.clone())).collect();
    // A schema may require any field of a record. What has too many members for all to stay is a map, whose entries can go.
    let least = members.iter().map(|(key, value)| key.len() + value.text().len().min(LEAST_MEMBER_BYTES) + 4);
    if members.len() > 32 && least.sum::<usize>() > bytes {
        return members
            .into_iter()
            .take_while(|(key, value)| take(key.len() + value.text().len() + 3))
            .collect::<Object>()
            .into();
    }
    // The short ones first, so that what they leave of their shares goes to the long.
    let mut by_length: Vec<_> = members.iter_mut().collect();
    by_length.sort_by_key(|(_, value)| value.text().len());
    for (sharers, (key, value)) in (1..=by_length.len()).rev().zip(by_length) {
        *value = shorten(value, left / sharers, ending, depth - 1);
        left = left.saturating_sub(key.len() + value.text().len() + 4);
    }
    members.into_iter().collect::<Object>().into()
}

fn is_valid(value: &Json, schema: &Json) -> Option<bool> {
    const PLACE: &str = "urn:counterfoil:output";
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // The library's own loader would read any file that a server's schema names.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    compiler.enable_format_assertions();
    compiler.add_resource(PLACE, schema.decode()?).ok()?;
    let compiled = compiler.compile(PLACE, &mut schemas).ok()?;
    Some(schemas.validate(&value.decode::<Value>()?, compiled).is_ok())
}
