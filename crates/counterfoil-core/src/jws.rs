//! The one signed envelope: compact JWS with EdDSA, and a distinct `typ` for each kind of document.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::json::Json;
use crate::keys::{SigningKey, VerifierKey};

pub trait Document: Serialize + DeserializeOwned {
    /// Keeps a signature on one kind of document from passing for another.
    const TYPE: &'static str;
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JwsError {
    #[error("it is not a signed document")]
    Malformed,
    #[error("it is another kind of document")]
    WrongType,
    #[error("its signature does not match the key")]
    BadSignature,
    #[error("its content cannot be read: {0}")]
    Content(String),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header<'a> {
    alg: &'a str,
    typ: &'a str,
    kid: &'a str,
}

pub fn sign<D: Document>(document: &D, key: &SigningKey) -> String {
    let header = Header { alg: "EdDSA", typ: D::TYPE, kid: &hex::encode(key.public().id()) };
    let mut text = String::with_capacity(1024);
    BASE64.encode_string(Json::of(&header).text(), &mut text);
    text.push('.');
    BASE64.encode_string(Json::of(document).text(), &mut text);
    let signature = key.sign(text.as_bytes());
    text.push('.');
    BASE64.encode_string(signature, &mut text);
    text
}

pub fn verify<D: Document>(text: &str, key: &VerifierKey) -> Result<D, JwsError> {
    check_signature(text, key)?;
    read_unverified(text)
}

pub fn check_signature(text: &str, key: &VerifierKey) -> Result<(), JwsError> {
    let (signed, signature) = text.rsplit_once('.').ok_or(JwsError::Malformed)?;
    if key.signed(signed.as_bytes(), &decode(signature)?) { Ok(()) } else { Err(JwsError::BadSignature) }
}

/// Reads a document without checking who signed it.
pub fn read_unverified<D: Document>(text: &str) -> Result<D, JwsError> {
    let [header, content, _] = text.splitn(4, '.').collect::<Vec<_>>()[..] else {
        return Err(JwsError::Malformed);
    };
    let header = decode(header)?;
    match serde_json::from_slice(&header) {
        Ok(Header { alg: "EdDSA", typ, .. }) if typ == D::TYPE => {}
        Ok(_) => return Err(JwsError::WrongType),
        Err(_) => return Err(JwsError::Malformed),
    }
    serde_json::from_slice(&decode(content)?).map_err(|error| JwsError::Content(error.to_string()))
}

fn decode(part: &str) -> Result<Vec<u8>, JwsError> {
    BASE64.decode(part).or(Err(JwsError::Malformed))
}
