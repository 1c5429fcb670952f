//! The arguments of each operation. Over HTTP, an `id` is in the path.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use counterfoil_core::capsule::{Account, Note, modest_allowance};
use counterfoil_core::content::{Blob, ContentId};
use counterfoil_core::period::Period;
use counterfoil_core::plan::Class;
use counterfoil_core::run::Allowance;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::{Fault, HandoffError};

/// What a capsule is made from.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// A reply needs none.
    pub to: Option<String>,
    /// Others that it may be sent to as well.
    #[serde(default)]
    pub recipients: Vec<String>,
    /// In a few words. For a reply, how it went.
    #[serde(alias = "summary")]
    pub task: String,
    #[serde(default)]
    pub notes: BTreeMap<Note, Option<Part>>,
    #[serde(default)]
    pub files: BTreeMap<String, Option<Part>>,
    #[serde(default)]
    pub evidence: BTreeMap<String, Option<Part>>,
    /// The capsule whose notes, files and evidence these change. A null removes one.
    pub base: Option<ContentId>,
    /// The capsule whose work this goes on with.
    pub parent: Option<ContentId>,
    #[serde(rename = "id")]
    #[schemars(skip)]
    pub reply_to: Option<ContentId>,
    /// With the lease of its parent, or of what it replies to, that is acknowledged in the same step.
    pub lease: Option<Uuid>,
    /// It is raised to the class of whatever the sender has read.
    pub class: Option<Class>,
    pub budget: Option<Account>,
    /// Gives the recipient a token for a child run with this ceiling.
    #[serde(default, deserialize_with = "modest_allowance")]
    pub authority: Option<Allowance>,
    pub ttl: Option<Period>,
    /// Tells it apart from a capsule that is otherwise the same.
    pub nonce: Option<String>,
    /// Waits this long for the reply, and answers with that.
    pub wait: Option<Period>,
}

/// A capsule that its sender has signed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sealed {
    pub to: String,
    pub capsule: String,
    /// What it refers to, as far as the sender has not sent or been sent it before.
    #[serde(default)]
    pub blobs: Vec<Part>,
    #[serde(rename = "id")]
    #[schemars(skip)]
    pub reply_to: Option<ContentId>,
    pub lease: Option<Uuid>,
    pub wait: Option<Period>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = r#"expected text, a list of lines, {"base64": …} or {"digest": …}"#)]
pub enum Part {
    Text(String),
    Lines(Vec<String>),
    Bytes {
        base64: String,
    },
    /// Of a capsule that the sender is a party to.
    Known {
        digest: ContentId,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taking {
    /// 60 seconds by default.
    pub lease_time: Option<Period>,
    /// Acknowledges it at once, with no lease.
    pub ack: Option<bool>,
    pub wait: Option<Period>,
    /// Takes only a reply to this capsule.
    pub reply_to: Option<ContentId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Held {
    #[schemars(skip)]
    pub id: ContentId,
    pub lease: Uuid,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    #[schemars(skip)]
    pub id: ContentId,
    pub lease: Uuid,
    /// From now. 60 seconds by default.
    pub lease_time: Option<Period>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Return {
    #[schemars(skip)]
    pub id: ContentId,
    pub lease: Uuid,
    pub reason: Option<String>,
    /// Makes it a dead letter at once.
    pub quarantine: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    pub id: ContentId,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    pub dead: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fetch {
    #[serde(alias = "id")]
    pub digest: ContentId,
}

impl Part {
    pub fn into_blob(self) -> Result<Blob, HandoffError> {
        let bytes = match self {
            Self::Text(text) => Ok(text.into_bytes()),
            Self::Lines(lines) => Ok(lines.join("\n").into_bytes()),
            Self::Bytes { base64 } => BASE64_STANDARD.decode(base64).map_err(|error| format!("base64: {error}")),
            Self::Known { .. } => Err("a blob is given by its content, not its digest".into()),
        };
        bytes.map(|bytes| Blob::new(bytes.into())).map_err(|cause| Fault::Invalid.because(cause))
    }
}
