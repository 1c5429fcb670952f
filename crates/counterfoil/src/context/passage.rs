//! Shows a range of a text, or the lines that match a pattern, exactly and within a budget.

use std::borrow::Cow;
use std::ops::Range;

use counterfoil_core::max_tokens::MaxTokens;
use regex::Regex;
use serde::Deserialize;

use super::fit::SLACK;
use super::notice::{Handle, Notice, rest_after};
use super::tokenizer::{self, Tokenized};
use super::{Output, boundary};
use crate::mcp::{self, meta};

/// In bytes. Minified JSON is all one line, which would match whole or not at all.
const LONG_LINE: usize = 2000;
const AROUND_MATCH: usize = 100;

/// `10-20`, `10-` or `10`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Span {
    from: usize,
    to: Option<usize>,
}

#[derive(Default)]
pub struct Selection {
    /// From 1, with both ends.
    pub lines: Option<Span>,
    /// From 0, without the end.
    pub bytes: Option<Span>,
    pub pattern: Option<Regex>,
    /// Arguments that a call for the rest must repeat.
    pub also: String,
}

pub struct Passage<'a> {
    text: &'a str,
    selection: &'a Selection,
    range: Range<usize>,
    /// What is shown if there is room.
    body: Cow<'a, str>,
    /// For each matching line: where its text begins in the body, and where in the whole.
    matches: Vec<(usize, usize)>,
}

impl TryFrom<serde_json::Value> for Span {
    type Error = &'static str;

    /// Models also write a range as a list or a number.
    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string().replace(',', "-"), String::from);
        let text = text.trim_matches(['[', ']']);
        let (from, to) = text.split_once('-').unwrap_or((text, text));
        let to = Some(to.trim()).filter(|to| !to.is_empty()).map(str::parse).transpose();
        let span = from.trim().parse().ok().zip(to.ok()).map(|(from, to)| Self { from, to });
        span.filter(|span| span.to.is_none_or(|to| to >= span.from))
            .ok_or(r#"expected a range, such as "10-20" or "10-""#)
    }
}

impl Selection {
    fn range_in(&self, text: &str) -> Result<Range<usize>, String> {
        let start_of_line = |number: usize| match number {
            ..=1 => 0,
            _ => memchr::memchr_iter(b'\n', text.as_bytes()).nth(number - 2).map_or(text.len(), |end| end + 1),
        };
        match (self.lines, self.bytes) {
            (Some(_), Some(_)) => Err("give `lines` or `bytes`, not both".into()),
            (Some(Span { to: Some(0), .. }), _) => Err("lines are numbered from 1".into()),
            (Some(Span { from, .. }), _) if from > 1 && start_of_line(from) == text.len() => {
                Err(format!("its last line is {}", text.lines().count()))
            }
            (Some(Span { from, to }), _) => {
                Ok(start_of_line(from)..to.map_or(text.len(), |to| start_of_line(to.saturating_add(1))))
            }
            (_, Some(Span { from, .. })) if from > text.len() => Err(format!("it has {} bytes", text.len())),
            (_, Some(Span { from, to })) => {
                Ok(text.floor_char_boundary(from)..text.floor_char_boundary(to.unwrap_or(usize::MAX)))
            }
            (None, None) => Ok(0..text.len()),
        }
    }
}

impl<'a> Passage<'a> {
    pub fn new(text: &'a str, selection: &'a Selection) -> Result<Self, String> {
        let range = selection.range_in(text)?;
        let selected = text.get(range.clone()).unwrap_or_default();
        let Some(pattern) = &selection.pattern else {
            return Ok(Self { text, selection, range, body: selected.into(), matches: Vec::new() });
        };
        let (mut body, mut matches, mut at) = (String::new(), Vec::new(), 0);
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            let (start, end) = (at, at + line.len());
            at = end;
            let wanted = range.start.clamp(start, end) - start..range.end.clamp(start, end) - start;
            for part in matching_parts(line, wanted, pattern) {
                body += &match part.len() == line.len() {
                    true => format!("{number}:"),
                    false => format!("{number}, bytes {}-{}:", start + part.start, start + part.end),
                };
                matches.push((body.len(), start + part.start));
                body.extend([
                    line.get(part.clone()).unwrap_or_default(),
                    if part.end < line.len() { "\n" } else { "" },
                ]);
            }
        }
        let body = if body.is_empty() { "No line matches.".into() } else { body.into() };
        Ok(Self { text, selection, range, body, matches })
    }

    /// `handle` is asked for only if some of it must be left out.
    pub fn show(&self, budget: Option<MaxTokens>, handle: impl FnOnce() -> Handle) -> Output {
        let whole = || Output::from(mcp::text_result(&self.body));
        let Some(budget) = budget else { return whole() };
        let body = Tokenized::of(&self.body, budget.get());
        if let Some(tokens) = body.within(budget.get()) {
            return Output { tokens: Some(tokenizer::counted(tokens, 0)), ..whole() };
        }
        let mut notice =
            Notice { handle: handle(), budget, left_out: self.body.len(), rest: self.rest_after(0), remark: "" };
        let mut room = budget.get().saturating_sub(tokenizer::count(&notice.to_string()) + 2 * SLACK);
        loop {
            let start = body.start(room);
            let end = boundary::of_line(start).or_else(|| Some(boundary::of_element(start)?.0)).unwrap_or(start.len());
            let (kept, rest) = self.body.split_at(end);
            notice.left_out = tokenizer::rounded(tokenizer::estimate(rest, rest.len()));
            notice.rest = self.rest_after(end);
            notice.remark =
                if self.matches.is_empty() { r#"It also takes a "pattern"."# } else { r#"Give the "pattern" again."# };
            let delivered = tokenizer::count(kept) + tokenizer::count(&notice.to_string());
            if delivered <= budget.get() || room == 0 {
                let mut result = notice.close(Default::default(), vec![mcp::text_part(kept)]);
                if let Some(pattern) = &self.selection.pattern {
                    result.edit("_meta", |all| all.edit(meta::REST, |rest| rest.set("pattern", pattern.as_str())));
                }
                return Output { result, tokens: Some(tokenizer::counted(delivered, notice.left_out)), original: None };
            }
            room = room.saturating_sub(delivered - budget.get());
        }
    }

    fn rest_after(&self, shown: usize) -> String {
        let next = self.matches.partition_point(|(in_body, _)| *in_body <= shown);
        let is_at_line = shown == 0 || tokenizer::start_of(&self.body, shown).ends_with('\n');
        let at = match (self.matches.get(next), next.checked_sub(1).and_then(|last| self.matches.get(last))) {
            (Some((_, in_text)), _) if is_at_line => *in_text,
            (_, Some((in_body, in_text))) => (in_text + shown - in_body).min(self.range.end),
            _ => self.range.start + if self.matches.is_empty() { shown } else { 0 },
        };
        let end = Some(self.range.end).filter(|end| *end < self.text.len());
        let last_line = self.selection.lines.and_then(|lines| lines.to);
        self.selection.also.clone() + &rest_after(tokenizer::start_of(self.text, at), last_line, end)
    }
}

/// What is wanted of a line if it matches; or of a long one, what is around each match.
fn matching_parts(line: &str, wanted: Range<usize>, pattern: &Regex) -> Vec<Range<usize>> {
    let (content, mut parts, mut shown) = (line.trim_end_matches(['\r', '\n']), Vec::new(), wanted.start);
    if line.len() <= LONG_LINE || wanted.is_empty() {
        return Vec::from_iter(Some(wanted).filter(|wanted| !wanted.is_empty() && pattern.is_match(content)));
    }
    while let Some(found) =
        (shown < content.len()).then(|| pattern.find_at(content, shown)).flatten().filter(|it| it.start() < wanted.end)
    {
        let start = line.floor_char_boundary(found.start().saturating_sub(AROUND_MATCH)).max(shown);
        shown = line.ceil_char_boundary(found.end() + AROUND_MATCH).min(wanted.end);
        parts.push(start..shown);
    }
    parts
}
