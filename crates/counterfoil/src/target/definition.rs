//! One item of a server's list.

use counterfoil_core::json::{Ambiguity, Json, Object};

use super::schema;
use crate::mcp::List;
use crate::mcp::headers::Mirror;

const MAX_DEPTH: usize = 128;

type Test = fn(&Json) -> bool;

/// The members that clients check the types of.
const MEMBERS: &[(&[&str], Test)] = &[
    (&["name", "title", "description", "mimeType"], Json::is_string),
    (&["inputSchema", "_meta"], Json::is_object),
    (&["size"], Json::is_number),
    (&["icons"], |icons| each_has(icons, "src")),
    (&["arguments"], |arguments| each_has(arguments, "name")),
    (&["annotations"], |annotations| {
        let hints = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
        let mut hints = hints.iter().filter_map(|hint| annotations.get(hint));
        annotations.is_object() && hints.all(|hint| hint.decode::<Option<bool>>().is_some())
    }),
    (&["execution"], |execution| {
        let is_known = |it: Json| matches!(it.as_str().as_deref(), Some("forbidden" | "optional" | "required"));
        execution.is_object() && execution.get("taskSupport").is_none_or(is_known)
    }),
];

#[derive(Debug, PartialEq)]
pub struct Item {
    /// A name, a URI or a URI template, as the server knows it.
    pub name: String,
    pub definition: Object,
    pub mirrors: Vec<Mirror>,
}

impl Item {
    /// Clients refuse a whole list for one bad item, and our list holds every server's. So what
    /// they would refuse is taken out here, where it costs only itself, and is added to `problems`.
    pub fn check(list: List, json: &Json, needs_mirrors: bool, problems: &mut Vec<String>) -> Option<Self> {
        let (mut definition, kind) = (json.as_object().unwrap_or_default(), list.kind());
        let Some(name) = definition.str(list.name_key()).map(String::from) else {
            problems.push(format!("a {kind} is left out, as it has no `{}`", list.name_key()));
            return None;
        };
        let mut check = || {
            if let Err(Ambiguity::TooDeep(depth)) = json.check_strict(MAX_DEPTH) {
                return Err(format!("it is nested deeper than {depth} levels"));
            }
            if !json.is_all_unicode() {
                return Err("its text has half of a surrogate pair".into());
            }
            MEMBERS.iter().try_for_each(|(keys, test)| check_members(&mut definition, keys, *test))?;
            if list != List::Tools {
                definition.set_default("name", name.as_str());
                return Ok(Vec::new());
            }
            if let Some(Err(cause)) = definition.get("outputSchema").map(schema::check) {
                let was_given = definition.remove("outputSchema").is_some_and(|schema| schema != Json::NULL);
                problems.extend(was_given.then(|| format!("`{name}` is listed without its output schema: {cause}")));
            }
            let schema = input_schema(&definition)?;
            definition.set("inputSchema", schema.clone());
            Mirror::all_in(&schema).or_else(|cause| if needs_mirrors { Err(cause) } else { Ok(Vec::new()) })
        };
        let mirrors = check().map_err(|cause| problems.push(format!("the {kind} `{name}` is left out: {cause}")));
        Some(Self { mirrors: mirrors.ok()?, name, definition })
    }

    pub fn input_schema(&self) -> Json {
        self.definition.get("inputSchema").cloned().unwrap_or(Json::EMPTY_OBJECT)
    }
}

/// The handshake era has only objects for results, and for the schemas of their properties.
pub fn fit_to_handshake_era(tool: &mut Object) {
    if tool.object("outputSchema").str("type").as_deref() != Some("object") {
        tool.remove("outputSchema");
    }
    for key in ["inputSchema", "outputSchema"] {
        let properties = tool.object(key).object("properties");
        for (name, schema) in properties.iter().filter(|(_, schema)| !schema.is_object()) {
            let same =
                if schema.text() == "false" { serde_json::json!({"not": {}}).into() } else { Json::EMPTY_OBJECT };
            tool.edit(key, |schema| schema.edit("properties", |properties| properties.set(&name, same)));
        }
    }
}

fn each_has(list: &Json, key: &str) -> bool {
    list.as_array().is_some_and(|mut items| items.all(|item| item.get(key).is_some_and(|it| it.is_string())))
}

/// Each member is absent or passes the test. A null is taken to mean absent.
fn check_members(object: &mut Object, keys: &[&str], test: Test) -> Result<(), String> {
    for key in keys {
        match object.get(key) {
            Some(value) if *value == Json::NULL => drop(object.remove(key)),
            Some(value) if !test(value) => return Err(format!("its `{key}` is malformed")),
            _ => {}
        }
    }
    Ok(())
}

/// The schema as it was written, or with the `type` that clients insist on.
fn input_schema(tool: &Object) -> Result<Json, String> {
    let written = tool.object("inputSchema");
    let mut schema = written.clone();
    schema.set_default("type", "object");
    check_members(&mut schema, &["type"], |kind| kind.as_str().is_some_and(|kind| kind == "object"))
        .and(check_members(&mut schema, &["properties"], Json::is_object))
        .and(check_members(&mut schema, &["required"], |names| names.decode::<Vec<String>>().is_some()))
        .map_err(|cause| format!("in its `inputSchema`, {cause}"))?;
    Ok(tool.get("inputSchema").filter(|_| schema == written).cloned().unwrap_or_else(|| schema.into()))
}
