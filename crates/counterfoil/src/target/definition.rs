//! One item of a server's list.

use counterfoil_core::json::{Ambiguity, Json, Object};

use crate::mcp::List;
use crate::mcp::headers::Mirror;

const MAX_DEPTH: usize = 256;

#[derive(Debug, PartialEq)]
pub struct Item {
    /// A name, a URI or a URI template, as the server knows it.
    pub name: String,
    pub definition: Object,
    pub mirrors: Vec<Mirror>,
}

impl Item {
    /// Clients refuse a whole list for one bad item, and our list holds every server's. So what
    /// they would refuse is refused here, where it costs only itself.
    pub fn check(list: List, json: &Json, needs_mirrors: bool) -> Result<Self, String> {
        let mut definition = json.as_object().ok_or("it is not an object")?;
        let name = definition.str(list.name_key()).ok_or(format!("it has no `{}`", list.name_key()))?.into_owned();
        let mut check = || {
            if let Err(too_deep @ Ambiguity::TooDeep(_)) = json.check_strict(MAX_DEPTH) {
                return Err(too_deep.to_string());
            }
            check_members(&mut definition, &["name", "title", "description"], Json::is_string)?;
            check_members(&mut definition, &["inputSchema", "outputSchema", "annotations", "_meta"], Json::is_object)?;
            if list != List::Tools {
                definition.set_default("name", name.as_str());
                return Ok(Vec::new());
            }
            let schema = input_schema(&definition)?;
            definition.set("inputSchema", schema.clone());
            Mirror::all_in(&schema).or_else(|cause| if needs_mirrors { Err(cause) } else { Ok(Vec::new()) })
        };
        let mirrors = check().map_err(|cause| format!("`{name}`: {cause}"))?;
        Ok(Self { name, definition, mirrors })
    }

    pub fn input_schema(&self) -> Json {
        self.definition.get("inputSchema").cloned().unwrap_or(Json::EMPTY_OBJECT)
    }
}

/// Each member is absent or has the right type. A null is taken to mean absent.
fn check_members(object: &mut Object, keys: &[&str], has_type: fn(&Json) -> bool) -> Result<(), String> {
    for key in keys {
        match object.get(key) {
            Some(value) if *value == Json::NULL => drop(object.remove(key)),
            Some(value) if !has_type(value) => return Err(format!("its `{key}` has the wrong type")),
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
