//! Ranks tools for a query in plain words, with SQLite's full-text index.

use counterfoil_core::content;
use counterfoil_core::json::Json;
use counterfoil_core::text::clip;
use parking_lot::Mutex;
use rusqlite::Connection;
use serde::Deserialize;

const MAX_FOUND: usize = 20;
const MAX_QUERY_WORDS: usize = 64;
/// Of one field of one tool.
const MAX_INDEXED_BYTES: usize = 8 << 10;

pub struct Index(Mutex<Connection>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub query: String,
    limit: Option<usize>,
}

impl Query {
    pub fn parse(arguments: &Json) -> Result<Self, String> {
        content::decode(arguments.text().as_bytes())
    }

    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(5).clamp(1, MAX_FOUND)
    }
}

impl Index {
    pub fn new<'a>(definitions: impl Iterator<Item = &'a Json>) -> rusqlite::Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(
            "CREATE VIRTUAL TABLE tools USING fts5(name, description, arguments, kin, content = '', tokenize = 'porter'); BEGIN",
        )?;
        let mut insert = connection
            .prepare("INSERT INTO tools (rowid, name, description, arguments, kin) VALUES (?, ?, ?, ?, ?)")?;
        for (place, tool) in definitions.enumerate() {
            let text = |holder: &Json, key| holder.get(key).and_then(|it| it.decode::<String>()).unwrap_or_default();
            let properties = tool.at(&["inputSchema", "properties"]).and_then(|it| it.as_object()).unwrap_or_default();
            let arguments: String =
                properties.iter().map(|(name, it)| format!("{name} {} ", text(it, "description"))).collect();
            let name = format!("{} {}", text(tool, "name"), text(tool, "title"));
            let [name, description, arguments] =
                [name, text(tool, "description"), arguments].map(|text| words(&clip(&text, MAX_INDEXED_BYTES)));
            let kin: Vec<_> = name.iter().flat_map(|word| kin_of(word)).collect();
            insert.execute((place, name.join(" "), description.join(" "), arguments.join(" "), kin.join(" ")))?;
        }
        drop(insert);
        connection.execute_batch("COMMIT")?;
        Ok(Self(connection.into()))
    }

    /// The places of the tools that match at all, the best first.
    pub fn rank(&self, query: &str) -> rusqlite::Result<Vec<usize>> {
        let mut terms: Vec<_> = words(&clip(query, MAX_INDEXED_BYTES))
            .iter()
            .take(MAX_QUERY_WORDS)
            .map(|word| format!("\"{word}\""))
            .collect();
        terms.sort();
        terms.dedup();
        if terms.is_empty() {
            return Ok(Vec::new());
        }
        let connection = self.0.lock();
        let mut ranked = connection
            .prepare_cached("SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 4, 1, 0.5, 2), rowid")?;
        ranked.query_map([terms.join(" OR ")], |row| row.get(0))?.collect()
    }
}

/// In small letters, with `camelCase` taken apart, and without those that say nothing.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, char) in [' '].into_iter().chain(text.chars()).zip(text.chars()) {
        spaced.extend((before.is_lowercase() && char.is_uppercase()).then_some(' '));
        spaced.extend(char.to_lowercase());
    }
    let is_telling = |word: &&str| !word.is_empty() && !FILLERS.split(' ').any(|filler| filler == *word);
    spaced.split(|char: char| !char.is_alphanumeric()).filter(is_telling).map(String::from).collect()
}

const FILLERS: &str = "a an and are as at be by can do for from have how i in into is it its me my need of on or s so \
                       that the their them then this to use want we what which with you your";

/// The everyday words for one that tools have in their names.
fn kin_of(word: &str) -> impl Iterator<Item = &'static str> {
    let is_it = move |head: &str| head == word || word.strip_suffix('s') == Some(head);
    let lines = include_str!("kin.txt").lines().filter_map(|line| line.split_once(':'));
    lines.filter(move |(heads, _)| heads.split(' ').any(is_it)).map(|(_, kin)| kin)
}
