//! A tool's definition, as a provider takes it. One that it refuses would fail the whole request.

use counterfoil_core::json::{Json, Object};
use counterfoil_core::names;

use indexmap::IndexSet;

use super::Format;

/// References can go round in circles.
const MAX_BRANCHES: u32 = 200;
const BRANCHES: [&str; 3] = ["allOf", "anyOf", "oneOf"];

pub fn of(format: Format, tool: &Json) -> Option<Json> {
    let tool = tool.as_object()?;
    let name = tool.str("name").filter(|name| names::is_safe(name))?;
    let named = Object::default().with("name", &*name).with_some("description", tool.get("description").cloned());
    let schema = flattened(tool.get("inputSchema")?.clone());
    if let Some((argument, _)) =
        schema.object("properties").iter().find(|(it, _)| format == Format::Anthropic && !is_plain_name(it))
    {
        tracing::warn!("{name} is left out for Anthropic, which refuses an argument named {argument:?}");
        return None;
    }
    let schema = with_items(&schema.into());
    // Strict mode needs every property to be required, which few tools' are.
    let function = || named.clone().with("parameters", schema.clone()).with("strict", Json::of(&false));
    Some(Json::from(match format {
        Format::Openai => Object::default().with("type", "function").merged(&function()),
        Format::OpenaiChat => Object::default().with("type", "function").with("function", function()),
        Format::Anthropic => named.with("input_schema", schema),
    }))
}

/// Anthropic refuses any other name for an argument.
fn is_plain_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// Providers want a plain object at the top. The tool itself still holds its arguments to the whole schema.
fn flattened(root: Json) -> Object {
    let mut schema = root.as_object().unwrap_or_default();
    let (mut properties, mut required) = (Object::default(), IndexSet::new());
    gather(&root, &schema, true, &mut properties, &mut required, &mut { MAX_BRANCHES });
    let branches: Object =
        BRANCHES.into_iter().filter_map(|keyword| Some((keyword, schema.remove(keyword)?))).collect();
    ["enum", "not", "$ref"].into_iter().for_each(|keyword| drop(schema.remove(keyword)));
    let mut schema = schema
        .with("properties", properties)
        .with_some("required", (!required.is_empty()).then(|| Json::array(&required)));
    // References may lead into the branches, which then stay, out of the way.
    let moved = |text: &str| {
        Some(format!(
            "#/$defs/branches/{}",
            text.strip_prefix("#/").filter(|rest| BRANCHES.iter().any(|it| rest.starts_with(it)))?
        ))
    };
    if root.clone().replace_strings(moved) != root {
        schema.edit("$defs", |definitions| definitions.set("branches", branches));
        return schema.to_json().replace_strings(moved).as_object().unwrap_or_default();
    }
    schema
}

fn gather(
    root: &Json,
    schema: &Object,
    always_holds: bool,
    properties: &mut Object,
    required: &mut IndexSet<Json>,
    budget: &mut u32,
) {
    let Some(left) = budget.checked_sub(1) else { return };
    *budget = left;
    required.extend(schema.list("required").filter(|_| always_holds));
    for (name, property) in schema.object("properties").iter() {
        let either = |known: &Json| Object::default().with("anyOf", Json::array([known, property])).into();
        let known = properties.get(&name).filter(|known| *known != property && !always_holds);
        properties.set(&name, known.map_or(property.clone(), either));
    }
    let pointed = schema.str("$ref").and_then(|to| root.at(&to.split('/').skip(1).collect::<Vec<_>>()));
    let branches =
        BRANCHES.into_iter().flat_map(|keyword| schema.list(keyword).map(move |branch| (branch, keyword == "allOf")));
    for (branch, holds) in pointed.map(|it| (it, true)).into_iter().chain(branches) {
        gather(root, &branch.as_object().unwrap_or_default(), always_holds && holds, properties, required, budget);
    }
}

/// OpenAI refuses an array that does not say what it holds, and Anthropic a tuple in the manner of draft 7.
fn with_items(schema: &Json) -> Json {
    let Some(mut object) = schema.as_object().filter(|_| schema.text().contains("\"array\"")) else {
        return schema.clone();
    };
    if let Some(tuple) = object.get("items").filter(|items| items.as_array().is_some()).cloned() {
        let rest = object.remove("additionalItems").filter(Json::is_object).unwrap_or(Json::EMPTY_OBJECT);
        object = object.with("prefixItems", tuple).with("items", rest);
    }
    for (keyword, value) in object.clone().iter() {
        let mended = match (&*keyword, value.as_object(), value.as_array()) {
            ("properties" | "$defs" | "definitions", Some(map), _) => {
                map.iter().map(|(key, it)| (key, with_items(it))).collect::<Object>().into()
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", _, Some(list)) => {
                Json::array(&list.map(|it| with_items(&it)).collect::<Vec<_>>())
            }
            ("items" | "additionalProperties", ..) => with_items(value),
            _ => continue,
        };
        object.set(&keyword, mended);
    }
    if object.get("type").is_some_and(|kind| kind.text().contains("\"array\"")) {
        object.set_default("items", Json::EMPTY_OBJECT);
    }
    object.into()
}
