//! A plugin that answers read-only SQL over the SQLite file that is its one argument.

mod database;

use counterfoil_plugin::{Call, Failure, Plugin};

use rusqlite::params_from_iter;
use rusqlite::types::{Value as Sql, ValueRef};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::database::{Database, MAX_BYTES};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Query {
    /// One statement that changes nothing, in SQLite's dialect.
    sql: String,
    /// The values of its `?` placeholders.
    #[serde(default)]
    parameters: Vec<Option<Parameter>>,
    /// The most rows to return; 1,000 if left out.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum Parameter {
    Truth(bool),
    Integer(i64),
    Real(f64),
    Text(String),
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Serialize, JsonSchema)]
struct Table {
    columns: Vec<String>,
    /// A blob is {"hex": …}.
    rows: Vec<Vec<Value>>,
    /// Whether there are more rows than these.
    truncated: bool,
}

fn main() {
    Plugin::default()
        .tool("query", "Runs one read-only SQL statement on the SQLite database.", query)
        .tool("schema", "Shows how the database's tables, views and indexes are defined.", |Nothing {}, call| {
            let sql = "SELECT name, sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name".into();
            query(Query { sql, parameters: Vec::new(), limit: Some(usize::MAX) }, call)
        })
        .run()
}

fn query(Query { sql, parameters, limit }: Query, call: &mut Call) -> Result<Table, Failure> {
    let database = Database::open(call).map_err(Failure::retryable)?;
    let mut statement = database.connection.prepare(&sql)?;
    if !statement.readonly() {
        return Err(Failure::new("not_read_only", "only statements that change nothing are run"));
    }
    let columns: Vec<_> = statement.column_names().map(String::from).collect();
    let mut found = statement.query(params_from_iter(parameters.into_iter().map(|it| it.map(to_sql))))?;
    let (mut table, mut bytes) = (Table { columns, rows: Vec::new(), truncated: false }, 0);
    while let Some(row) = found.next()? {
        table.truncated = table.rows.len() == limit.unwrap_or(1000) || bytes > MAX_BYTES as usize;
        if table.truncated {
            break;
        }
        let values = (0..table.columns.len()).map(|column| row.get_ref(column)).collect::<Result<Vec<_>, _>>()?;
        bytes += values.iter().map(|value| value.as_bytes().map_or(8, <[u8]>::len).max(8)).sum::<usize>();
        table.rows.push(values.into_iter().map(to_json).collect());
    }
    database.check_undisturbed()?;
    call.receipt = json!({"rows": table.rows.len(), "sqlite": rusqlite::version()}).to_string().into();
    Ok(table)
}

fn to_sql(parameter: Parameter) -> Sql {
    match parameter {
        Parameter::Truth(truth) => truth.into(),
        Parameter::Integer(integer) => integer.into(),
        Parameter::Real(real) => real.into(),
        Parameter::Text(text) => text.into(),
    }
}

fn to_json(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(integer) => integer.into(),
        ValueRef::Real(real) if real.is_finite() => real.into(),
        ValueRef::Real(infinite) => infinite.to_string().into(),
        ValueRef::Text(bytes) if let Ok(text) = str::from_utf8(bytes) => text.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => json!({"hex": hex::encode(bytes)}),
    }
}
