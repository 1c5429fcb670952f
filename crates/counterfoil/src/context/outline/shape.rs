//! The shape of a JSON file: its keys and their types, with the first of each list standing for the rest.

use counterfoil_core::text::counted;
use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

use super::Heading;

/// How many keys are shown at each depth.
const KEYS: [usize; 4] = [50, 12, 8, 6];

pub fn headings(text: &str) -> Result<Vec<Heading>, String> {
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
    let mut headings = Vec::new();
    parsed.map_err(|error| format!("it is not JSON: {error}"))?.value.inspect(|root| add(&mut headings, "", root, 0));
    Ok(headings)
}

fn add(headings: &mut Vec<Heading>, key: &str, value: &Value, depth: usize) {
    let (mut label, mut inner) = (String::from(key), value);
    while let Value::Array(list) = inner {
        label += &format!("[{}]", list.elements.len());
        let Some(first) = list.elements.first() else { break };
        inner = first;
    }
    label += &match inner {
        Value::Object(object) => format!(" {{{}}}", counted(object.properties.len(), "key")),
        Value::Array(_) => String::new(),
        Value::StringLit(_) => " string".into(),
        Value::NumberLit(_) => " number".into(),
        Value::BooleanLit(_) => " boolean".into(),
        Value::NullKeyword(_) => " null".into(),
    };
    headings.push(Heading { depth: depth.saturating_sub(1), bytes: value.start()..value.end(), label });
    if let (Value::Object(object), Some(most)) = (inner, KEYS.get(depth)) {
        // Past that many it is a map, whose entries are alike.
        let shown = if object.properties.len() > *most && depth > 0 { 2 } else { *most };
        object.properties.iter().take(shown).for_each(|it| add(headings, it.name.as_str(), &it.value, depth + 1));
    }
}
