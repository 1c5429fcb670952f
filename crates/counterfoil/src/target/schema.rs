//! Whether an output schema will compile. Some clients compile all of them as they list tools,
//! and give up on the whole list at the first that does not.

use counterfoil_core::json::Json;
use percent_encoding::percent_decode_str;

const TYPES: [&str; 7] = ["null", "boolean", "object", "array", "number", "string", "integer"];
const MAX_PATTERN: usize = 4096;

/// The schema's nesting must have been bounded.
pub fn check(schema: &Json) -> Result<(), String> {
    check_within(schema, schema)
}

fn check_within(root: &Json, schema: &Json) -> Result<(), String> {
    let Some(object) = schema.as_object() else {
        return schema.decode::<bool>().map(drop).ok_or("a schema must be an object".into());
    };
    for (keyword, value) in object.iter() {
        let (list, map) = (|| value.as_array().map(Vec::from_iter), value.as_object());
        let is_valid = match &*keyword {
            "type" => list()
                .unwrap_or(vec![value.clone()])
                .iter()
                .all(|it| it.as_str().is_some_and(|it| TYPES.contains(&&*it))),
            "$ref" => value.as_str().is_some_and(|reference| resolves(root, &reference)),
            "pattern" => value.as_str().is_some_and(|pattern| is_pattern(&pattern)),
            "required" => value.decode::<Vec<String>>().is_some(),
            "enum" => list().is_some_and(|choices| !choices.is_empty()),
            "format" => value.is_string(),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" | "minLength"
            | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => value.is_number(),
            "properties" | "patternProperties" | "$defs" | "definitions" => {
                let members = || map.iter().flat_map(|map| map.iter());
                members().try_for_each(|(_, inner)| check_within(root, inner))?;
                map.is_some() && (keyword != "patternProperties" || members().all(|(pattern, _)| is_pattern(&pattern)))
            }
            "items"
            | "prefixItems"
            | "additionalProperties"
            | "propertyNames"
            | "contains"
            | "not"
            | "if"
            | "then"
            | "else"
            | "allOf"
            | "anyOf"
            | "oneOf" => {
                list().unwrap_or(vec![value.clone()]).iter().try_for_each(|inner| check_within(root, inner))?;
                list().is_some() || !keyword.ends_with("Of")
            }
            _ => true,
        };
        if !is_valid {
            return Err(format!("its `{keyword}` is invalid"));
        }
    }
    Ok(())
}

fn is_pattern(pattern: &str) -> bool {
    pattern.len() <= MAX_PATTERN && regress::Regex::with_flags(pattern, "u").is_ok()
}

/// No client fetches a reference, so it must be in the schema itself.
fn resolves(root: &Json, reference: &str) -> bool {
    let Some(pointer) = reference.strip_prefix("#/") else {
        let is_named = |key| root.text().contains(key);
        return reference == "#" || is_named("\"$id\"") || is_named("\"$anchor\"");
    };
    let step = |within: Json, key: &str| {
        let element = || within.as_array()?.nth(key.parse().ok()?);
        within.get(&key.replace("~1", "/").replace("~0", "~")).or_else(element)
    };
    percent_decode_str(pointer).decode_utf8_lossy().split('/').try_fold(root.clone(), step).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_would_not_compile_is_refused() {
        let within = |inner| Json::from(json!({"$defs": {"a/b": true}, "properties": {"type": {"anyOf": [inner]}}}));
        for sound in
            [json!({"$ref": "#/$defs/a~1b"}), json!({"pattern": "^(?!x)\\p{L}"}), json!({"const": {"type": 1}})]
        {
            assert_eq!(check(&within(sound)), Ok(()));
        }
        for broken in [json!({"$ref": "#/$defs/c"}), json!({"pattern": "(?P<x>a)"}), json!({"type": "int"}), json!(1)] {
            assert!(check(&within(broken.clone())).is_err(), "{broken}");
        }
    }
}
