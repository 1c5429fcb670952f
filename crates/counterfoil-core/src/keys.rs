//! Ed25519 keys, and the ways that standard tools write them.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::digest::Digest;

/// How a C2SP signed note marks an Ed25519 key.
const ED25519_TAG: u8 = 1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("not an Ed25519 private key in JWK form, as `counterfoil key new` writes it")]
    Private,
    #[error("not an Ed25519 public key (ed25519:…, as `counterfoil key new` prints it, or a JWK)")]
    Public,
    #[error("not a verifier key (NAME+ID+KEY, as `counterfoil log key` prints it)")]
    Verifier,
}

pub struct SigningKey {
    seed: [u8; 32],
    pair: Ed25519KeyPair,
    public: VerifierKey,
}

impl SigningKey {
    pub fn from_seed(seed: [u8; 32]) -> Result<Self, KeyError> {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).or(Err(KeyError::Private))?;
        let key = PublicKey(pair.public_key().as_ref().try_into().or(Err(KeyError::Private))?);
        let name = format!("counterfoil/{:.16}", Digest::of(&[&key.0]).to_string());
        Ok(Self { seed, pair, public: VerifierKey::new(name, key) })
    }

    /// A log keeps the name that its first key gave it.
    pub fn for_log(self, name: &str) -> Self {
        Self { public: VerifierKey::new(name.into(), self.public.key), ..self }
    }

    pub fn from_jwk(text: &str) -> Result<Self, KeyError> {
        let jwk: Value = serde_json::from_str(text).or(Err(KeyError::Private))?;
        let key = Self::from_seed(member(&jwk, "d").ok_or(KeyError::Private)?)?;
        if member(&jwk, "x") != Some(key.public.key.0) {
            return Err(KeyError::Private);
        }
        Ok(key)
    }

    pub fn to_jwk(&self) -> Value {
        let [d, x] = [self.seed, self.public.key.0].map(|bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes));
        json!({"kty": "OKP", "crv": "Ed25519", "x": x, "d": d})
    }

    pub fn public(&self) -> &VerifierKey {
        &self.public
    }

    pub fn sign(&self, message: &[u8]) -> impl AsRef<[u8]> + use<> {
        self.pair.sign(message)
    }
}

fn member(jwk: &Value, name: &str) -> Option<[u8; 32]> {
    BASE64_URL_SAFE_NO_PAD.decode(jwk.get(name)?.as_str()?).ok()?.try_into().ok()
}

/// In a document it is a JWK, and for people it is one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    /// RFC 7638.
    pub fn thumbprint(&self) -> String {
        let x = BASE64_URL_SAFE_NO_PAD.encode(self.0);
        BASE64_URL_SAFE_NO_PAD.encode(Digest::of(&[br#"{"crv":"Ed25519","kty":"OKP","x":""#, x.as_bytes(), br#""}"#]).0)
    }

    /// What is ended in order to end all the tokens that this key signed.
    pub fn issuer_id(&self) -> Uuid {
        Digest::of(&[b"issuer\n", &self.0]).as_id()
    }

    pub fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
    }
}

impl TryFrom<Value> for PublicKey {
    type Error = KeyError;

    fn try_from(jwk: Value) -> Result<Self, KeyError> {
        let is = |name, wanted: &str| jwk.get(name).is_some_and(|value| value == wanted);
        let is_public = is("kty", "OKP") && is("crv", "Ed25519") && jwk.get("d").is_none();
        member(&jwk, "x").filter(|_| is_public).map(Self).ok_or(KeyError::Public)
    }
}

impl From<PublicKey> for Value {
    fn from(key: PublicKey) -> Self {
        json!({"kty": "OKP", "crv": "Ed25519", "x": BASE64_URL_SAFE_NO_PAD.encode(key.0)})
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "ed25519:{}", BASE64_URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let word = || BASE64_URL_SAFE_NO_PAD.decode(text.trim().strip_prefix("ed25519:")?).ok()?.try_into().ok();
        word().map(Self).or_else(|| serde_json::from_str(text).ok()).ok_or(KeyError::Public)
    }
}

/// A public key with the name of its log, written as C2SP writes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct VerifierKey {
    name: String,
    id: [u8; 4],
    key: PublicKey,
}

impl VerifierKey {
    fn new(name: String, key: PublicKey) -> Self {
        Self { id: Digest::of(&[name.as_bytes(), &[b'\n', ED25519_TAG], &key.0]).short(), name, key }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> [u8; 4] {
        self.id
    }

    pub fn key(&self) -> PublicKey {
        self.key
    }

    pub fn to_jwk(&self) -> Value {
        let x = BASE64_URL_SAFE_NO_PAD.encode(self.key.0);
        json!({"kty": "OKP", "crv": "Ed25519", "x": x, "kid": hex::encode(self.id)})
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let key = BASE64_STANDARD.encode([&[ED25519_TAG][..], &self.key.0].concat());
        write!(out, "{}+{}+{key}", self.name, hex::encode(self.id))
    }
}

impl FromStr for VerifierKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let parse = || {
            let (name, rest) = text.trim().split_once('+')?;
            let (id, key) = rest.split_once('+')?;
            let bytes = BASE64_STANDARD.decode(key).ok()?.strip_prefix(&[ED25519_TAG])?.try_into().ok()?;
            Some(Self::new(name.into(), PublicKey(bytes))).filter(|key| hex::encode(key.id).eq_ignore_ascii_case(id))
        };
        parse().ok_or(KeyError::Verifier)
    }
}

impl TryFrom<String> for VerifierKey {
    type Error = KeyError;

    fn try_from(text: String) -> Result<Self, KeyError> {
        text.parse()
    }
}

impl From<VerifierKey> for String {
    fn from(key: VerifierKey) -> Self {
        key.to_string()
    }
}

#[cfg(test)]
pub(crate) fn test_key(seed: u8) -> SigningKey {
    SigningKey::from_seed([seed; 32]).unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_survive_being_written() {
        let (key, public) = (test_key(1), test_key(1).public().key());
        assert_eq!(SigningKey::from_jwk(&key.to_jwk().to_string()).unwrap().public(), key.public());
        assert_eq!(key.public().to_string().parse().as_ref(), Ok(key.public()));
        assert_eq!(format!("x{}", key.public()).parse::<VerifierKey>(), Err(KeyError::Verifier));
        assert_eq!([public.to_string().parse(), key.public().to_jwk().to_string().parse()], [Ok(public), Ok(public)]);
        assert_eq!(key.to_jwk().to_string().parse::<PublicKey>(), Err(KeyError::Public));
    }

    #[test]
    fn the_thumbprint_is_that_of_rfc_8037() {
        let key: PublicKey = "ed25519:11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo".parse().unwrap();
        assert_eq!(key.thumbprint(), "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k");
    }
}
