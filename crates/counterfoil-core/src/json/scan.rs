//! Finds the boundaries of values in text that is already known to be valid JSON.

use std::borrow::Cow;
use std::ops::Range;

const BLOCK: usize = 32;

/// The tokens of the text: brackets, commas, colons, and whole strings, numbers and literals.
pub fn tokens(text: &str) -> impl Iterator<Item = (u8, Range<usize>)> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let rest = bytes.get(at..)?.trim_ascii_start();
        let (start, first) = (bytes.len() - rest.len(), *rest.first()?);
        let length = match first {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
            b'"' => string_length(rest),
            _ => rest.iter().take_while(|byte| !matches!(byte, b',' | b'}' | b']' | ..=b' ')).count(),
        };
        at = start + length;
        Some((first, start..at))
    })
}

fn string_length(bytes: &[u8]) -> usize {
    let mut at = 1;
    while let Some(quote) = bytes.get(at..).and_then(|rest| memchr::memchr(b'"', rest)).map(|found| at + found) {
        if bytes.iter().take(quote).rev().take_while(|byte| **byte == b'\\').count() % 2 == 0 {
            return quote + 1;
        }
        // A string with one escaped quote is often JSON itself, with a quote every few bytes.
        at = quote + 1;
        while bytes.get(at - 2..).and_then(<[u8]>::first_chunk).is_some_and(has_only_escaped_quotes) {
            at += BLOCK;
        }
    }
    bytes.len()
}

/// Of a block and the two bytes before it. It has no branches, so that it compiles to vector instructions.
fn has_only_escaped_quotes(bytes: &[u8; 2 + BLOCK]) -> bool {
    let ([_, previous @ ..], [_, _, block @ ..]) = (bytes, bytes);
    let may_end =
        |((before, previous), byte): ((&u8, &u8), &u8)| (*byte == b'"') & ((*previous != b'\\') | (*before == b'\\'));
    !bytes.iter().zip(previous).zip(block).map(may_end).fold(false, |any, one| any | one)
}

/// The elements of an array, or the keys and values of an object by turns.
pub fn children(text: &str) -> impl Iterator<Item = &str> {
    let mut tokens = tokens(text).skip(1);
    std::iter::from_fn(move || {
        let (first, mut span) = tokens.find(|(first, _)| !matches!(first, b',' | b':' | b'}' | b']'))?;
        let mut depth = usize::from(matches!(first, b'{' | b'['));
        while depth > 0 {
            let (first, token) = tokens.next()?;
            match first {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            span.end = token.end;
        }
        text.get(span)
    })
}

pub fn unquote(text: &str) -> Option<Cow<'_, str>> {
    let inner = text.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str::<String>(text).ok().map(Cow::Owned) } else { Some(inner.into()) }
}

/// Reads a string even if it has half a surrogate pair.
pub fn unquote_lossy(text: &str) -> Cow<'_, str> {
    let as_bytes = || serde_json::from_str::<bytes::Bytes>(text).unwrap_or_default();
    unquote(text).unwrap_or_else(|| String::from_utf8_lossy(&as_bytes()).into_owned().into())
}

/// A key with half a surrogate pair has no decoded form, so it goes by its spelling.
pub fn key_name(text: &str) -> Cow<'_, str> {
    unquote(text).unwrap_or(text.into())
}
