//! JSON Schemas of the types that are read by hand.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::budget::{Currency, Rate};
use crate::content::ContentId;
use crate::json::Json;
use crate::keys::PublicKey;
use crate::max_tokens::MaxTokens;
use crate::period::Period;
use crate::rules::{Constraint, Globs};

macro_rules! schemas {
    ($($name:ident: $schema:tt,)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    Constraint: {"type": "object", "description": "As in a rule.", "examples": [{"under": "/notes"}]},
    ContentId: {"type": "string", "pattern": "^sha256:[0-9a-f]{64}$"},
    Currency: {"type": "string", "pattern": "^[A-Za-z]{3}$"},
    Globs: {"type": ["string", "array"], "items": {"type": "string"}, "examples": [["files__read_*"]]},
    Json: {},
    MaxTokens: {"type": "integer", "minimum": MaxTokens::LEAST},
    Period: {"type": "string", "examples": ["30s", "10m", "7d"]},
    PublicKey: {"type": "object", "description": "An Ed25519 public key, as a JWK."},
    Rate: {"type": "string", "examples": ["10/min"]},
}
