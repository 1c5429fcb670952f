//! A tool's definition, as a provider takes it. One that it refuses would fail the whole request.

use counterfoil_core::json::{Json, Object};
use counterfoil_core::names;

use super::Format;

const BRANCHES: [&str; 3] = ["allOf", "anyOf", "oneOf"];

pub fn of(format: Format, tool: &Json) -> Option<Json> {
    let tool = tool.as_object()?;
    let name = tool.str("name").filter(|name| names::is_safe(name))?;
    let named = Object::default().with("name", &*name).with_some("description", tool.get("description").cloned());
    let schema = with_items(&flattened(tool.object("inputSchema")).into());
    // Strict mode needs every property to be required, which few tools' are.
    let function = || named.clone().with("parameters", schema.clone()).with("strict", Json::of(&false));
    Some(Json::from(match format {
        Format::Openai => Object::default().with("type", "function").merged(&function()),
        Format::OpenaiChat => Object::default().with("type", "function").with("function", function()),
        Format::Anthropic => named.with("input_schema", schema),
    }))
}

/// Providers want a plain object at the top. The tool itself still holds its arguments to the whole schema.
fn flattened(mut schema: Object) -> Object {
    let mut properties = schema.object("properties");
    for keyword in BRANCHES {
        for branch in schema.list(keyword).filter_map(|branch| branch.as_object()) {
            let pointer = branch.str("$ref").map(|to| to.split('/').skip(1).map(String::from).collect::<Vec<_>>());
            let branch = pointer.and_then(|keys| schema.to_json().at(&keys)?.as_object()).unwrap_or(branch);
            for (name, property) in branch.object("properties").iter() {
                let either = |known: &Json| Object::default().with("anyOf", Json::array([known, property])).into();
                let known = properties.get(&name).filter(|known| *known != property && keyword != "allOf");
                properties.set(&name, known.map_or(property.clone(), either));
            }
        }
    }
    BRANCHES.into_iter().chain(["enum", "not"]).for_each(|keyword| drop(schema.remove(keyword)));
    schema.with("properties", properties)
}

/// OpenAI refuses an array that does not say what it holds.
fn with_items(schema: &Json) -> Json {
    let Some(mut object) = schema.as_object().filter(|_| schema.text().contains("\"array\"")) else {
        return schema.clone();
    };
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
