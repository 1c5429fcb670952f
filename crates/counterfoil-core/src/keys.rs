//! Ed25519 keys, and the ways that standard tools write them.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::digest::Digest;

/// How a C2SP signed note marks an Ed25519 key.
const ED25519_TAG: u8 = 1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("not an Ed25519 private key in JWK form")]
    Private,
    #[error("not a verifier key (NAME+ID+KEY, as `counterfoil log key` prints it)")]
    Public,
}

pub struct SigningKey {
    seed: [u8; 32],
    pair: Ed25519KeyPair,
    public: VerifierKey,
}

impl SigningKey {
    pub fn from_seed(seed: [u8; 32]) -> Result<Self, KeyError> {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).or(Err(KeyError::Private))?;
        let bytes: [u8; 32] = pair.public_key().as_ref().try_into().or(Err(KeyError::Private))?;
        let name = format!("counterfoil/{:.16}", Digest::of(&[&bytes]).to_string());
        Ok(Self { seed, pair, public: VerifierKey { name, bytes } })
    }

    pub fn from_jwk(text: &[u8]) -> Result<Self, KeyError> {
        let jwk: Value = serde_json::from_slice(text).or(Err(KeyError::Private))?;
        let seed = jwk.get("d").and_then(Value::as_str).and_then(|d| BASE64_URL_SAFE_NO_PAD.decode(d).ok());
        let key = Self::from_seed(seed.and_then(|seed| seed.try_into().ok()).ok_or(KeyError::Private)?)?;
        if jwk.get("x") == key.public.to_jwk().get("x") { Ok(key) } else { Err(KeyError::Private) }
    }

    pub fn to_jwk(&self) -> Value {
        let [d, x] = [self.seed, self.public.bytes].map(|bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes));
        json!({"kty": "OKP", "crv": "Ed25519", "x": x, "d": d})
    }

    pub fn public(&self) -> &VerifierKey {
        &self.public
    }

    pub(crate) fn sign(&self, message: &[u8]) -> impl AsRef<[u8]> + use<> {
        self.pair.sign(message)
    }
}

/// A public key with the name of its log, written as C2SP writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifierKey {
    name: String,
    bytes: [u8; 32],
}

impl VerifierKey {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> [u8; 4] {
        Digest::of(&[self.name.as_bytes(), &[b'\n', ED25519_TAG], &self.bytes]).short()
    }

    pub fn to_jwk(&self) -> Value {
        let x = BASE64_URL_SAFE_NO_PAD.encode(self.bytes);
        json!({"kty": "OKP", "crv": "Ed25519", "x": x, "kid": hex::encode(self.id())})
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.bytes).verify(message, signature).is_ok()
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let key = BASE64_STANDARD.encode([&[ED25519_TAG][..], &self.bytes].concat());
        write!(out, "{}+{}+{key}", self.name, hex::encode(self.id()))
    }
}

impl FromStr for VerifierKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let parse = || {
            let (name, rest) = text.trim().split_once('+')?;
            let (id, key) = rest.split_once('+')?;
            let bytes = BASE64_STANDARD.decode(key).ok()?.strip_prefix(&[ED25519_TAG])?.try_into().ok()?;
            Some(Self { name: name.into(), bytes }).filter(|key| hex::encode(key.id()).eq_ignore_ascii_case(id))
        };
        parse().ok_or(KeyError::Public)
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
        let key = test_key(1);
        assert_eq!(SigningKey::from_jwk(key.to_jwk().to_string().as_bytes()).unwrap().public(), key.public());
        assert_eq!(key.public().to_string().parse().as_ref(), Ok(key.public()));
        assert_eq!(format!("x{}", key.public()).parse::<VerifierKey>(), Err(KeyError::Public));
    }
}
