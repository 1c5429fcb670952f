//! The OpenAPI document of the routes under `/v1`.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::routes::{PREFIX, ROUTES, Route};
use crate::edge::functions::Format;

pub const PATH: &str = "/openapi.json";

pub fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), Map::new());
    for route in ROUTES {
        let verbs = paths.entry([PREFIX, route.path].concat()).or_insert(json!({}));
        verbs
            .as_object_mut()
            .map(|verbs| verbs.insert(route.verb.as_str().to_lowercase(), operation(route, &mut schemas)));
    }
    let message = json!({"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]});
    let error = json!({"type": "object", "properties": {"error": message}, "required": ["error"]});
    let statuses = "400 for a malformed request, 401 for a bad token, 403 for a refusal, 404, 409, 413, 429 or 503";
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Counterfoil", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "responses": {"Error": {"description": statuses, "content": {"application/json": {"schema": error}}}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let content = |schema: Schema| json!({"application/json": {"schema": schema}});
    let parameter = route.path.split(['{', '}']).nth(1).map(|name| {
        let schema =
            if name == "format" { schemas.subschema_for::<Format>() } else { schemas.subschema_for::<String>() };
        json!({"name": name, "in": "path", "required": true, "schema": schema})
    });
    let mut operation = json!({
        "operationId": format!("{:?}", route.operation),
        "summary": route.summary,
        "parameters": parameter.as_slice(),
        "responses": {
            "200": {"description": "Done", "content": content((route.answer)(schemas))},
            "default": {"$ref": "#/components/responses/Error"},
        },
    });
    if let Some((members, body)) = operation.as_object_mut().zip(route.body) {
        members.insert("requestBody".into(), json!({"required": true, "content": content(body(schemas))}));
    }
    operation
}
