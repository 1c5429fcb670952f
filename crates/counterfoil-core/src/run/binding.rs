//! What a run is pinned to, and how that can be found to have drifted.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::ceiling::CeilingSchema;
use super::{Ceiling, RunError};
use crate::content::{Blob, ContentId, schema};
use crate::jws::Document;

schema!(BindingSchema = "counterfoil.binding/1");
schema!(CatalogSchema = "counterfoil.catalog/1");
schema!(LockSchema = "counterfoil.lock-entries/1");

/// It holds only digests, so it means the same on any machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    schemas: Schemas,
    pub generation: u64,
    pub catalog: ContentId,
    pub lock: ContentId,
    pub ceiling: ContentId,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Schemas {
    binding: BindingSchema,
    catalog: CatalogSchema,
    lock: LockSchema,
    ceiling: CeilingSchema,
}

/// The part of one generation that a run can see.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    pub catalog: CatalogPart,
    pub lock: LockPart,
}

/// By listed name, the digest of each one's definition and targets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CatalogPart {
    schema: CatalogSchema,
    pub tools: BTreeMap<String, ContentId>,
    pub prompts: BTreeMap<String, ContentId>,
}

/// By server, the digest of its pinned code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockPart {
    schema: LockSchema,
    pub servers: BTreeMap<String, ContentId>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Drift {
    pub expected_generation: u64,
    pub actual_generation: u64,
    pub mismatches: Vec<Mismatch>,
    /// Such as "+ tool files__delete".
    pub diff: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Mismatch {
    pub digest: &'static str,
    pub expected: ContentId,
    pub actual: ContentId,
}

impl Document for Binding {
    const TYPE: &'static str = "counterfoil-binding";
}

impl View {
    /// The catalog's and the lock's.
    pub fn blobs(&self) -> [Blob; 2] {
        [Blob::of(&self.catalog), Blob::of(&self.lock)]
    }
}

impl Binding {
    /// `seen` is the ids of [`View::blobs`].
    pub fn new(generation: u64, [catalog, lock]: [ContentId; 2], ceiling: &Ceiling) -> Result<Self, RunError> {
        let binding = Self { schemas: Schemas::default(), generation, catalog, lock, ceiling: ceiling.id()? };
        binding.check(ceiling).map(|()| binding)
    }

    pub fn check(&self, ceiling: &Ceiling) -> Result<(), RunError> {
        match ceiling.id()? {
            _ if ceiling.catalog != self.catalog => Err(RunError::OtherCatalog),
            id if id != self.ceiling => Err(RunError::OtherCeiling),
            _ => Ok(()),
        }
    }

    pub fn sees_nothing(&self) -> bool {
        View::default().blobs().map(|blob| blob.id) == [self.catalog, self.lock]
    }

    /// `then` gives what it was bound to, and is needed only to say what has changed.
    pub fn drift(&self, generation: u64, now: &View, then: impl FnOnce() -> Option<View>) -> Option<Drift> {
        let [catalog, lock] = now.blobs().map(|blob| blob.id);
        let compared = [("catalog", self.catalog, catalog), ("lock", self.lock, lock)].into_iter();
        let mismatches: Vec<_> = compared
            .filter(|(_, expected, actual)| expected != actual)
            .map(|(digest, expected, actual)| Mismatch { digest, expected, actual })
            .collect();
        let diff = |then: View| {
            let (tools, prompts) = (
                changes("tool", &then.catalog.tools, &now.catalog.tools),
                changes("prompt", &then.catalog.prompts, &now.catalog.prompts),
            );
            [tools, prompts, changes("server", &then.lock.servers, &now.lock.servers)].concat()
        };
        (!mismatches.is_empty()).then(|| Drift {
            expected_generation: self.generation,
            actual_generation: generation,
            diff: then().map(diff).unwrap_or_default(),
            mismatches,
        })
    }
}

fn changes(kind: &str, then: &BTreeMap<String, ContentId>, now: &BTreeMap<String, ContentId>) -> Vec<String> {
    let change = |name: &String| match (then.get(name), now.get(name)) {
        (None, _) => Some(format!("+ {kind} {name}, added")),
        (_, None) => Some(format!("- {kind} {name}, removed")),
        (then, now) => (then != now).then(|| format!("~ {kind} {name}, changed")),
    };
    then.keys().chain(now.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(change).collect()
}

impl fmt::Display for Drift {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "it was bound to generation {}, and this is generation {}",
            self.expected_generation, self.actual_generation
        )?;
        for Mismatch { digest, expected, actual } in &self.mismatches {
            write!(out, "\n  {digest}: expected {expected}, found {actual}")?;
        }
        self.diff.iter().try_for_each(|line| write!(out, "\n  {line}"))
    }
}
