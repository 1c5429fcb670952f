//! A person's signature over a proposal: a JWS, or SSHSIG as `ssh-keygen -Y sign` makes it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ssh_key::SshSig;
use ssh_key::public::{Ed25519PublicKey, KeyData};

use super::ssh;
use crate::digest::Digest;
use crate::jws::{self, Document};
use crate::keys::{PublicKey, SigningKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Approve,
    Reject,
}

/// An Ed25519 key is the same key whether it is written as ours or as SSH's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ApproverKey(KeyData);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Ballot {
    proposal: Digest,
    answer: Answer,
}

impl Document for Ballot {
    const TYPE: &'static str = "counterfoil-approval";
}

impl Answer {
    /// What `ssh-keygen -Y sign -n` takes.
    pub fn namespace(self) -> &'static str {
        match self {
            Self::Approve => "counterfoil-approval",
            Self::Reject => "counterfoil-rejection",
        }
    }

    pub fn sign(self, proposal: &str, key: &SigningKey) -> String {
        jws::sign(&Ballot { proposal: Digest::of(&[proposal.as_bytes()]), answer: self }, key)
    }
}

impl ApproverKey {
    /// What this key says of the proposal in that signature, if it made it.
    pub(super) fn answer(&self, proposal: &str, signature: &str) -> Option<Answer> {
        let Ok(sshsig) = SshSig::from_pem(signature.trim().replace("\r\n", "\n")) else {
            let ballot: Ballot = jws::verify(signature.trim(), PublicKey(self.0.ed25519()?.0)).ok()?;
            return (ballot.proposal == Digest::of(&[proposal.as_bytes()])).then_some(ballot.answer);
        };
        // A proposal that went through a file or a pipe has gained a line end.
        let messages = ["", "\n", "\r\n"].map(|end| [proposal, end].concat());
        let says = |answer: &Answer| messages.iter().any(|it| ssh::signed(&self.0, answer.namespace(), it, &sshsig));
        [Answer::Approve, Answer::Reject].into_iter().find(says)
    }
}

impl From<PublicKey> for ApproverKey {
    fn from(key: PublicKey) -> Self {
        Self(KeyData::Ed25519(Ed25519PublicKey(key.0)))
    }
}

impl FromStr for ApproverKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ssh = || ssh_key::PublicKey::from_openssh(text.trim()).ok().map(|key| Self(key.key_data().clone()));
        let key = text.parse::<PublicKey>().ok().map(Self::from).or_else(ssh);
        key.ok_or("expected a public key: what `counterfoil key new` prints, or the line in an SSH .pub file")
    }
}

impl fmt::Display for ApproverKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&ssh_key::PublicKey::from(self.0.clone()).to_openssh().or(Err(fmt::Error))?)
    }
}

impl TryFrom<String> for ApproverKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<ApproverKey> for String {
    fn from(key: ApproverKey) -> Self {
        key.to_string()
    }
}
