//! What a tool's input schema says of its arguments.

use crate::json::Json;

/// Whether the tool may read an argument with this dotted name. True where the schema does not say.
pub fn may_declare(schema: &Json, name: &str) -> bool {
    let schema = schema.get("items").unwrap_or_else(|| schema.clone());
    let Some(properties) = schema.get("properties").filter(|it| *it != Json::EMPTY_OBJECT) else { return true };
    let is_within = |(key, rest)| properties.get(key).is_some_and(|inner| may_declare(&inner, rest));
    let takes_others = |others: Json| others.text() != "false";
    properties.get(name).is_some()
        || name.split_once('.').is_some_and(is_within)
        || schema.get("additionalProperties").is_some_and(takes_others)
        || ["anyOf", "oneOf", "allOf", "patternProperties"].iter().any(|key| schema.get(key).is_some())
}
