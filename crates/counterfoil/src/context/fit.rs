//! Holds any tool's result to a budget.

use counterfoil_core::content::Blob;
use counterfoil_core::json::{Json, Object};
use counterfoil_core::max_tokens::MaxTokens;

use super::notice::{Handle, Notice, rest_after};
use super::parts::{self, Part};
use super::shrink::shrink;
use super::tokenizer::{self, LONGEST_TOKEN, Tokenized};
use super::{Output, boundary};
use crate::mcp;

pub const STRUCTURED: &str = "structuredContent";
pub const ASK_FOR_STRUCTURED: &str = r#""structured":true"#;
/// For the digits of a notice, which are not known until the cut is.
pub const SLACK: usize = 8;

/// As much of a result's content as there was room for.
struct Kept {
    content: Vec<Json>,
    tokens: usize,
    /// If any is left out, the [joined](parts::joined) text before it.
    before_cut: Option<String>,
}

/// `schema` is the tool's output schema, if it declares one.
pub fn fit(mut result: Object, schema: Option<&Json>, budget: MaxTokens) -> Output {
    let (parts, structured) = (parts::of(&result), result.get(STRUCTURED).cloned());
    let (texts, of_text) = tokenize(&parts, budget.get());
    let of_structured = structured.as_ref().map(Json::text).unwrap_or_default();
    let of_structured = Some(of_structured).filter(|text| text.len() <= budget.get() * LONGEST_TOKEN);
    let of_structured = of_structured.and_then(|text| Tokenized::of(text, budget.get()).within(budget.get()));
    if let Some(tokens) = of_text.zip(of_structured).map(|(one, other)| one + other).filter(|it| *it <= budget.get()) {
        return Output { result, tokens: Some(tokenizer::counted(tokens, 0)), original: None };
    }

    let whole: Object = result
        .iter()
        .filter(|(key, _)| key == "content" || key == STRUCTURED)
        .map(|(key, value)| (key, value.clone()))
        .collect();
    let original = Blob::new(whole.to_json().into_bytes());
    let in_all = of_text.unwrap_or_else(|| estimate(parts.iter().filter_map(Part::encoded)))
        + of_structured.unwrap_or_else(|| estimate(structured.iter().map(Json::text)));
    let mut notice = Notice {
        handle: Handle::from(original.id),
        budget,
        left_out: in_all,
        rest: rest_after("", None, None),
        remark: match (&structured, of_text) {
            (Some(_), None) => r#"It also takes a "pattern", or "structured":true."#,
            _ => r#"It also takes a "pattern"."#,
        },
    };
    let room = |notice: &Notice| budget.get().saturating_sub(tokenizer::count(&notice.to_string()) + SLACK);

    let mut taken = 0;
    if let Some(structured) = &structured {
        let share = (room(&notice) / 2).max(room(&notice).saturating_sub(of_text.unwrap_or(usize::MAX)));

        let kept = match of_structured.filter(|tokens| *tokens <= share) {
            Some(tokens) => Some((structured.clone(), tokens)),
            // With no schema to satisfy, the room is better spent on the text, which as a rule says the same.
            None if schema.is_none() && of_text != Some(0) => None,
            None => [share, room(&notice)].into_iter().find_map(|room| shrink(structured, schema, room, notice.handle)),
        };
        match kept {
            Some((kept, tokens)) => {
                taken = tokens;
                result.set(STRUCTURED, kept);
            }
            None => {
                result.remove(STRUCTURED);
                // Clients refuse a result that lacks what its schema declares, unless it is an error.
                if schema.is_some() && !mcp::is_error(&result) {
                    result.set("isError", Json::TRUE);
                    notice.remark = "The call succeeded, but no cut of its result fits its output schema.";
                }
            }
        }
    }

    let mut left = room(&notice).saturating_sub(taken);
    loop {
        let Kept { content, tokens, before_cut } = keep(&parts, &texts, left);
        notice.rest = before_cut.map_or(ASK_FOR_STRUCTURED.into(), |before| rest_after(&before, None, None));
        notice.left_out = tokenizer::rounded(in_all.saturating_sub(tokens + taken));
        let delivered = tokens + taken + tokenizer::count(&notice.to_string());
        if delivered <= budget.get() || left == 0 {
            let tokens = Some(tokenizer::counted(delivered, notice.left_out));
            return Output { result: notice.close(result, content), tokens, original: Some((original, budget)) };
        }
        left = left.saturating_sub(delivered - budget.get());
    }
}

/// The parts' texts as far as the budget goes, and their tokens if it covers them all.
fn tokenize(parts: &[Part], budget: usize) -> (Vec<Tokenized<'_>>, Option<usize>) {
    let (mut texts, mut used) = (Vec::new(), 0);
    for part in parts {
        let Some(text) = part.tokenized(budget - used) else { continue };
        let tokens = text.within(budget - used);
        texts.push(text);
        let Some(tokens) = tokens else { return (texts, None) };
        used += tokens;
    }
    (texts, Some(used))
}

fn estimate<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> usize {
    tokenizer::estimate(texts.clone().max_by_key(|text| text.len()).unwrap_or_default(), texts.map(str::len).sum())
}

fn keep(parts: &[Part], texts: &[Tokenized], room: usize) -> Kept {
    let (mut content, mut used, mut before, mut is_cut, mut texts) =
        (Vec::new(), 0, String::new(), false, texts.iter());
    for part in parts {
        if part.encoded().is_none() {
            content.push(part.whole.clone());
            continue;
        }
        let Some(text) = texts.next().filter(|_| !is_cut) else { continue };
        if let Some(tokens) = text.within(room - used) {
            content.push(part.whole.clone());
            before.extend([&*text.text, "\n"]);
            used += tokens;
            continue;
        }
        is_cut = true;
        let start = text.start(room - used);
        let by_line = || (boundary::of_line(start).unwrap_or(start.len()), String::new());
        let (end, closers) = boundary::of_element(start).unwrap_or_else(by_line);
        let kept = [tokenizer::start_of(start, end), &closers].concat();
        // If whole parts have filled most of the room, one that is cut would add little.
        if let Some(part) = part.with_text(&kept).filter(|_| end > 0 && used <= room / 2) {
            content.push(part);
            before += tokenizer::start_of(start, end);
            used += tokenizer::count(&kept);
        }
    }
    Kept { content, tokens: used, before_cut: is_cut.then_some(before) }
}
