//! TOML. Printing a parsed document would change its line endings, and drop the comments above a table that is
//! removed, so the parser only says where things are, and whole lines are cut or added.

use std::ops::Range;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use toml_edit::{Document, Item, Key};

use crate::init::text_file::end_lines_like;

pub fn parse(text: &str, key: &str) -> Result<(Value, Vec<String>)> {
    let table: toml::Table = toml::from_str(text).map_err(|error| {
        let before = text.get(..error.span().unwrap_or_default().start).unwrap_or_default();
        anyhow!("it is not TOML: {} on line {}", error.message(), before.split('\n').count())
    })?;
    let names = table.get(key).and_then(toml::Value::as_table).into_iter().flat_map(|it| it.keys().cloned()).collect();
    Ok((serde_json::to_value(table)?, names))
}

pub fn remove(text: &str, key: &str, name: &str) -> Result<String> {
    let mut text = String::from(text);
    for lines in lines_of(&text, key, name)?.into_iter().rev() {
        let blank = ["\r\n", "\n"]
            .into_iter()
            .find(|end| text.get(..lines.start).is_some_and(|it| it.ends_with(&format!("\n{end}"))));
        text.replace_range(lines.start - blank.map_or(0, str::len)..lines.end, "");
    }
    Ok(text)
}

pub fn replace(text: &str, key: &str, old: &str, name: &str, entry: &Value) -> Result<String> {
    let mut pairs: Vec<_> = entry.as_object().into_iter().flatten().collect();
    pairs.sort_by_key(|(key, _)| *key != "command");
    let mut table = format!("[{key}.{}]\n", Key::new(name));
    for (key, value) in pairs {
        table += &format!("{} = {}\n", Key::new(key), toml::Value::try_from(value)?);
    }
    Ok(append(&remove(text, key, old)?, &table))
}

pub fn put_back(text: &str, key: &str, name: &str, older: &str) -> Result<String> {
    let parts: Vec<_> = lines_of(older, key, name)?.into_iter().filter_map(|lines| older.get(lines)).collect();
    if parts.iter().all(|part| part.trim_start().starts_with('[')) {
        return Ok(parts.into_iter().fold(text.into(), |text, table| append(&text, table)));
    }
    // Keys with no header of their own would mean something else at the end of the file.
    let (settings, _) = parse(older, key)?;
    replace(text, key, name, name, settings.get(key).and_then(|it| it.get(name)).context("the backup lacks an entry")?)
}

fn append(text: &str, table: &str) -> String {
    let gap = if text.is_empty() {
        ""
    } else if text.ends_with('\n') {
        "\n"
    } else {
        "\n\n"
    };
    format!("{text}{}", end_lines_like(text, &format!("{gap}{table}")))
}

/// The runs of whole lines that an entry is written on, in order.
fn lines_of(text: &str, key: &str, name: &str) -> Result<Vec<Range<usize>>> {
    let document = Document::parse(text).ok().context("it is not TOML")?;
    let mut spans = document.get(key).and_then(|servers| servers.get(name)).map(spans).unwrap_or_default();
    spans.sort_by_key(|span| span.start);
    let mut runs: Vec<Range<usize>> = Vec::new();
    for span in spans {
        let start = text.get(..span.start).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1);
        let end = text.get(span.end..).and_then(|after| after.find('\n')).map_or(text.len(), |at| span.end + at + 1);
        match runs.last_mut() {
            Some(last) if start < last.end => last.end = last.end.max(end),
            _ => runs.push(start..end),
        }
    }
    Ok(runs)
}

fn spans(item: &Item) -> Vec<Range<usize>> {
    let Some(table) = item.as_table() else { return item.span().into_iter().collect() };
    let header = table.span().filter(|_| !table.is_implicit() && !table.is_dotted());
    let last_value = table.get_values().into_iter().filter_map(|(_, value)| value.span()).map(|span| span.end).max();
    let body = header.map(|header| header.start..last_value.unwrap_or(header.end));
    body.into_iter().chain(table.iter().flat_map(|(_, item)| spans(item))).collect()
}
