//! The one signed envelope: compact JWS with EdDSA, and a distinct `typ` for each kind of document.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::content;
use crate::json::Json;
use crate::keys::{PublicKey, SigningKey, VerifierKey};

pub trait Document: Serialize + DeserializeOwned {
    /// Keeps a signature on one kind of document from passing for another.
    const TYPE: &'static str;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JwsError {
    #[error("it is not a JWS signed with Ed25519")]
    Malformed,
    #[error("it is another kind of document")]
    WrongType,
    #[error("its signature does not match the key")]
    BadSignature,
    #[error("its content cannot be read: {0}")]
    Content(String),
}

/// A header that we do not know, `crit` above all, refuses the document.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    alg: Algorithm,
    typ: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    kid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jwk: Option<PublicKey>,
}

#[derive(Serialize, Deserialize)]
enum Algorithm {
    /// RFC 9864 gives it the second name.
    #[serde(alias = "Ed25519")]
    EdDSA,
}

/// A JWS that has been taken apart, and not yet believed.
pub struct Envelope<'a> {
    header: Header,
    signed: &'a str,
    /// Still encoded.
    pub content: &'a str,
    signature: &'a str,
}

pub fn sign<D: Document>(document: &D, key: &SigningKey) -> String {
    seal(&naming(D::TYPE, key), &BASE64.encode(Json::of(document).text()), key)
}

/// For a reader that knows the key only by this document.
pub fn sign_showing_key<D: Document>(document: &D, key: &SigningKey) -> String {
    let header = Header { alg: Algorithm::EdDSA, typ: D::TYPE.into(), kid: None, jwk: Some(key.public().key()) };
    seal(&header, &BASE64.encode(Json::of(document).text()), key)
}

/// The protected header and the signature, for content that travels apart from them.
pub fn sign_detached(kind: &str, content: &str, key: &SigningKey) -> (String, String) {
    let whole = seal(&naming(kind, key), &BASE64.encode(content), key);
    let mut parts = whole.split('.').map(String::from);
    (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default())
}

pub fn verify<D: Document>(text: &str, key: PublicKey) -> Result<D, JwsError> {
    Envelope::open(text)?.verify(key)
}

/// For what an earlier key of the log may have signed.
pub fn verify_with_any<D: Document>(text: &str, keys: &[VerifierKey]) -> Result<D, JwsError> {
    let envelope = Envelope::open(text)?;
    if keys.iter().rev().any(|key| envelope.is_signed_by(key.key())) {
        envelope.read()
    } else {
        Err(JwsError::BadSignature)
    }
}

/// Reads a document without checking who signed it.
pub fn read_unverified<D: Document>(text: &str) -> Result<D, JwsError> {
    Envelope::open(text)?.read()
}

impl<'a> Envelope<'a> {
    pub fn open(text: &'a str) -> Result<Self, JwsError> {
        let parts =
            text.rsplit_once('.').and_then(|(signed, signature)| Some((signed, signed.split_once('.')?, signature)));
        let (signed, (header, content), signature) = parts.ok_or(JwsError::Malformed)?;
        let header = serde_json::from_slice(&decode(header)?).or(Err(JwsError::Malformed))?;
        Ok(Self { header, signed, content, signature })
    }

    pub fn kind(&self) -> &str {
        &self.header.typ
    }

    pub fn shown_key(&self) -> Option<PublicKey> {
        self.header.jwk
    }

    pub fn is_signed_by(&self, key: PublicKey) -> bool {
        decode(self.signature).is_ok_and(|signature| key.signed(self.signed.as_bytes(), &signature))
    }

    pub fn verify<D: Document>(&self, key: PublicKey) -> Result<D, JwsError> {
        if self.is_signed_by(key) { self.read() } else { Err(JwsError::BadSignature) }
    }

    pub fn read<D: Document>(&self) -> Result<D, JwsError> {
        if self.kind() == D::TYPE { self.read_as() } else { Err(JwsError::WrongType) }
    }

    /// Whatever its type.
    pub fn read_as<T: DeserializeOwned>(&self) -> Result<T, JwsError> {
        content::decode(&self.payload()?).map_err(JwsError::Content)
    }

    pub fn payload(&self) -> Result<Vec<u8>, JwsError> {
        decode(self.content)
    }

    /// The same content, under this type and key.
    pub fn sign_again(&self, kind: &str, key: &SigningKey) -> String {
        seal(&naming(kind, key), self.content, key)
    }
}

fn naming(kind: &str, key: &SigningKey) -> Header {
    Header { alg: Algorithm::EdDSA, typ: kind.into(), kid: Some(hex::encode(key.public().id())), jwk: None }
}

fn seal(header: &Header, content: &str, key: &SigningKey) -> String {
    let mut text = String::with_capacity(content.len() + 256);
    BASE64.encode_string(Json::of(header).text(), &mut text);
    text.extend([".", content]);
    let signature = key.sign(text.as_bytes());
    text.push('.');
    BASE64.encode_string(signature, &mut text);
    text
}

fn decode(part: &str) -> Result<Vec<u8>, JwsError> {
    BASE64.decode(part).or(Err(JwsError::Malformed))
}
