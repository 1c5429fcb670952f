//! Things that are named by their content.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

use crate::digest::Digest;
use crate::json::Json;
use crate::text::clip;

/// `sha256:` and 64 lowercase hex digits, and no other spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct ContentId(pub Digest);

/// Its id is the plain SHA-256 of its bytes. A document of ours says in them what it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Blob {
    pub id: ContentId,
    pub bytes: Bytes,
}

impl Blob {
    pub fn new(bytes: Bytes) -> Self {
        Self { id: ContentId(Digest::of(&[&bytes])), bytes }
    }

    pub fn of(document: &impl Serialize) -> Self {
        Self::new(Json::of(document).into_bytes())
    }
}

/// An error names the field that it is about.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(|error| {
        let located = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(bytes)).err();
        let message = located.map_or(error.to_string(), |located| located.to_string());
        let position = format!(" at line {} column {}", error.line(), error.column());
        clip(message.strip_suffix(&position).filter(|_| error.is_data()).unwrap_or(&message), 400).into()
    })
}

/// Declares a type whose one value is the name and version of a format.
macro_rules! schema {
    ($name:ident = $id:literal) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            #[default]
            #[serde(rename = $id)]
            Current,
        }
    };
}
pub(crate) use schema;

impl FromStr for ContentId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.strip_prefix("sha256:").filter(|digits| !digits.contains(char::is_uppercase));
        let bytes = digits.and_then(|digits| hex::decode(digits).ok()?.try_into().ok());
        bytes.map(|bytes| Self(Digest(bytes))).ok_or("expected `sha256:` and 64 lowercase hex digits")
    }
}

impl TryFrom<String> for ContentId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for ContentId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "sha256:{}", self.0)
    }
}

impl Serialize for ContentId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
