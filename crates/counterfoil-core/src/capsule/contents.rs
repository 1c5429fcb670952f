//! What a capsule refers to, and how a delta changes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::content::{Blob, ContentId};

/// In a delta, none removes what the base has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Contents<T = Reference> {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<Note, Option<T>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, Option<T>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub evidence: BTreeMap<String, Option<T>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Note {
    Details,
    Outcome,
    Acceptance,
    Findings,
    Decisions,
    Doubts,
    Tried,
    Quality,
    Policy,
    Contract,
    Result,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    pub digest: ContentId,
    pub bytes: u64,
}

impl From<&Blob> for Reference {
    fn from(blob: &Blob) -> Self {
        Self { digest: blob.id, bytes: blob.bytes.len() as u64 }
    }
}

impl<T> Default for Contents<T> {
    fn default() -> Self {
        Self { notes: BTreeMap::new(), files: BTreeMap::new(), evidence: BTreeMap::new() }
    }
}

impl<T> Contents<T> {
    pub fn parts(&self) -> impl Iterator<Item = &T> {
        self.notes.values().chain(self.files.values()).chain(self.evidence.values()).flatten()
    }

    pub fn try_map<U, E>(self, mut change: impl FnMut(T) -> Result<U, E>) -> Result<Contents<U>, E> {
        fn each<K: Ord, T, U, E>(
            parts: BTreeMap<K, Option<T>>,
            mut change: impl FnMut(T) -> Result<U, E>,
        ) -> Result<BTreeMap<K, Option<U>>, E> {
            parts.into_iter().map(|(key, part)| Ok((key, part.map(&mut change).transpose()?))).collect()
        }
        Ok(Contents {
            notes: each(self.notes, &mut change)?,
            files: each(self.files, &mut change)?,
            evidence: each(self.evidence, &mut change)?,
        })
    }
}

impl Contents {
    pub fn changed_by(self, delta: Self) -> Self {
        fn each<K: Ord>(mut base: Parts<K>, delta: Parts<K>) -> Parts<K> {
            base.extend(delta);
            base.retain(|_, part| part.is_some());
            base
        }
        Self {
            notes: each(self.notes, delta.notes),
            files: each(self.files, delta.files),
            evidence: each(self.evidence, delta.evidence),
        }
    }

    /// Less whatever would leave the base as it is.
    pub fn beyond(self, base: &Self) -> Self {
        fn each<K: Ord>(mut delta: Parts<K>, base: &Parts<K>) -> Parts<K> {
            delta.retain(|key, part| *part != base.get(key).copied().flatten());
            delta
        }
        Self {
            notes: each(self.notes, &base.notes),
            files: each(self.files, &base.files),
            evidence: each(self.evidence, &base.evidence),
        }
    }
}

type Parts<K> = BTreeMap<K, Option<Reference>>;
