//! Finds a sensible place to end a text. `start` is always as much of it as there is room for.

use counterfoil_core::json::Json;

/// A whole line or element is worth giving up all but this fraction of the room.
const LEAST_SHARE: usize = 8;
const MAX_DEPTH: usize = 128;

/// The end of its last whole line.
pub fn of_line(start: &str) -> Option<usize> {
    start.rfind('\n').map(|end| end + 1).filter(|end| *end >= start.len() / LEAST_SHARE)
}

/// If it begins a JSON document: the end of a whole element, as far out as possible, and the brackets that close it there.
pub fn of_element(start: &str) -> Option<(usize, String)> {
    start.trim_start().starts_with(['[', '{']).then_some(())?;
    let (mut closers, mut best) = (Vec::new(), None::<(usize, Vec<u8>)>);
    let (mut is_in_string, mut is_escaped) = (false, false);
    for (at, byte) in start.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'[' | b'{' if closers.len() == MAX_DEPTH => return None,
            b'[' => closers.push(b']'),
            b'{' => closers.push(b'}'),
            // A document that ends this early is one of several, as in JSON Lines.
            b']' | b'}' => closers.pop().filter(|_| !closers.is_empty()).map(drop)?,
            b',' => {
                // An object's members are less alike than a list's, so less is given up to keep them whole.
                let least = start.len() / if closers.last() == Some(&b']') { LEAST_SHARE } else { 2 };
                // Inside an element of a list, closing the brackets would pass a part of it off as the whole.
                let is_inside_element = closers.iter().rev().skip(1).any(|closer| *closer == b']');
                if at >= least
                    && !is_inside_element
                    && best.as_ref().is_none_or(|(_, open)| closers.len() <= open.len())
                {
                    best = Some((at, closers.clone()));
                }
            }
            _ => {}
        }
    }
    let (end, closers) = best?;
    let closers: String = closers.into_iter().rev().map(char::from).collect();
    Json::parse([start.get(..end)?, &closers].concat()).is_ok().then_some((end, closers))
}
