//! Ranks tools for a query in plain words, with SQLite's full-text index.

mod words;

use std::collections::BTreeMap;

use counterfoil_core::content;
use counterfoil_core::json::Json;
use counterfoil_core::text::clip;
use parking_lot::Mutex;
use rusqlite::Connection;
use serde::Deserialize;

const MAX_FOUND: usize = 20;
const MAX_QUERY_BYTES: usize = 1 << 10;
const MAX_FIELD_BYTES: usize = 8 << 10;
/// With their weights. Each is a table of its own, or a long description would count against its tool's name.
const FIELDS: [(&str, f64); 5] =
    [("name", 1.0), ("name_kin", 1.0), ("description", 1.0), ("summary_kin", 0.5), ("arguments", 0.5)];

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
        let mut connection = Connection::open_in_memory()?;
        let transaction = connection.transaction()?;
        for (field, _) in FIELDS {
            transaction.execute_batch(&format!(
                "CREATE VIRTUAL TABLE {field} USING fts5(words, content = '', tokenize = 'porter')"
            ))?;
        }
        for (place, tool) in definitions.enumerate() {
            for ((field, _), words) in FIELDS.into_iter().zip(fields_of(tool)) {
                let insert = format!("INSERT INTO {field} (rowid, words) VALUES (?, ?)");
                transaction.prepare_cached(&insert)?.execute((place, words.join(" ")))?;
            }
        }
        transaction.commit()?;
        Ok(Self(connection.into()))
    }

    /// The places of the tools that match at all, the best first.
    pub fn rank(&self, query: &str) -> rusqlite::Result<Vec<usize>> {
        let terms: Vec<_> =
            words::of_query(&clip(query, MAX_QUERY_BYTES)).iter().map(|word| format!("\"{word}\"")).collect();
        let (connection, mut scores) = (self.0.lock(), BTreeMap::<usize, f64>::new());
        for (field, weight) in FIELDS.into_iter().filter(|_| !terms.is_empty()) {
            let mut matching =
                connection.prepare_cached(&format!("SELECT rowid, -rank FROM {field} WHERE {field} MATCH ?"))?;
            for row in matching.query_map([terms.join(" OR ")], |row| Ok((row.get(0)?, row.get::<_, f64>(1)?)))? {
                let (place, score) = row?;
                *scores.entry(place).or_default() += weight * score;
            }
        }
        let mut ranked = Vec::from_iter(scores);
        ranked.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        Ok(ranked.into_iter().map(|(place, _)| place).collect())
    }
}

fn fields_of(tool: &Json) -> [Vec<String>; FIELDS.len()] {
    let text = |holder: &Json, key| holder.get(key).and_then(|it| it.decode::<String>()).unwrap_or_default();
    let properties = tool.at(&["inputSchema", "properties"]).and_then(|it| it.as_object()).unwrap_or_default();
    let arguments: String =
        properties.iter().map(|(name, it)| format!("{name} {} ", text(it, "description"))).collect();
    let (name, description) = (format!("{} {}", text(tool, "name"), text(tool, "title")), text(tool, "description"));
    let summary = description.trim().lines().next().and_then(|line| line.split(". ").next()).unwrap_or_default();
    let [mut name, summary, description, arguments] =
        [&name, summary, &description, &arguments].map(|text| words::of(&clip(text, MAX_FIELD_BYTES)));
    // A title mostly repeats the name.
    name.sort();
    name.dedup();
    let (name_kin, summary_kin) = (words::kin_of(&name), words::kin_of(&summary));
    [name, name_kin, description, summary_kin, arguments]
}
