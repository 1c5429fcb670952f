//! Checks an SSHSIG. `ssh-key` reads the format, and our one crypto provider does the arithmetic.

use aws_lc_rs::signature::{self as lc, RsaPublicKeyComponents, UnparsedPublicKey};
use ssh_key::encoding::Decode;
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, EcdsaCurve, HashAlg, Mpint, SshSig};

use crate::digest::Digest;
use crate::keys::PublicKey;

pub fn signed(key: &KeyData, namespace: &str, message: &str, sshsig: &SshSig) -> bool {
    let check = || {
        let (data, bytes) =
            (SshSig::signed_data(namespace, sshsig.hash_alg(), message.as_bytes()).ok()?, sshsig.signature_bytes());
        // A security key signs digests, around the flags and counter that follow its signature.
        let by_security_key = |application: &str| {
            let (signature, state) = bytes.split_last_chunk::<5>()?;
            Some(([&Digest::of(&[application.as_bytes()]).0[..], state, &Digest::of(&[&data]).0].concat(), signature))
        };
        Some(match (key, sshsig.algorithm()) {
            (KeyData::Ed25519(key), _) => PublicKey(key.0).signed(&data, bytes),
            (KeyData::Ecdsa(key), _) => ecdsa(key.curve(), key.as_sec1_bytes(), &data, bytes)?,
            (KeyData::SkEd25519(key), _) => {
                let (data, signature) = by_security_key(key.application())?;
                PublicKey(key.public_key().0).signed(&data, signature)
            }
            (KeyData::SkEcdsaSha2NistP256(key), _) => {
                let (data, signature) = by_security_key(key.application())?;
                ecdsa(EcdsaCurve::NistP256, key.ec_point().as_bytes(), &data, signature)?
            }
            (KeyData::Rsa(key), Algorithm::Rsa { hash: Some(hash) }) => {
                let padding = if hash == HashAlg::Sha256 {
                    &lc::RSA_PKCS1_2048_8192_SHA256
                } else {
                    &lc::RSA_PKCS1_2048_8192_SHA512
                };
                let key = RsaPublicKeyComponents { n: digits(key.n()), e: digits(key.e()) };
                key.verify(padding, &data, bytes).is_ok()
            }
            _ => false,
        })
    };
    sshsig.public_key() == key && sshsig.namespace() == namespace && check() == Some(true)
}

fn ecdsa(curve: EcdsaCurve, point: &[u8], data: &[u8], signature: &[u8]) -> Option<bool> {
    let (algorithm, width) = match curve {
        EcdsaCurve::NistP256 => (&lc::ECDSA_P256_SHA256_FIXED, 32usize),
        EcdsaCurve::NistP384 => (&lc::ECDSA_P384_SHA384_FIXED, 48),
        EcdsaCurve::NistP521 => (&lc::ECDSA_P521_SHA512_FIXED, 66),
    };
    let mut numbers = ssh_key::encoding::Decoder::new(signature).ok()?;
    let mut padded = || {
        let number = Mpint::decode(&mut numbers).ok()?;
        Some([&vec![0; width.checked_sub(digits(&number).len())?], digits(&number)].concat())
    };
    Some(UnparsedPublicKey::new(algorithm, point).verify(data, &[padded()?, padded()?].concat()).is_ok())
}

/// Without the zero that keeps a high bit from being a sign.
fn digits(number: &Mpint) -> &[u8] {
    number.as_bytes().strip_prefix(&[0]).unwrap_or(number.as_bytes())
}
