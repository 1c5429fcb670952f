//! A capsule on its way to another gateway.

use serde::{Deserialize, Serialize};

use super::{Capsule, CapsuleError};
use crate::jws::Document;

/// Signed by the gateway that it leaves.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parcel {
    pub to: String,
    pub capsule: String,
    /// Its base, and then that one's. Each is vouched for by the id that the one before names.
    pub bases: Vec<String>,
    /// In base64.
    pub blobs: Vec<String>,
}

impl Document for Parcel {
    const TYPE: &'static str = "counterfoil-parcel";
}

impl Parcel {
    pub fn resolve(&self, capsule: Capsule) -> Result<Capsule, CapsuleError> {
        let (mut wanted, mut bases, mut deltas) = (capsule.base, self.bases.iter(), Vec::new());
        while let Some(id) = wanted {
            let signed = bases.next().filter(|signed| Capsule::id_of(signed) == Ok(id));
            let base = Capsule::read_unverified(signed.ok_or(CapsuleError::Malformed("its base is not with it"))?)?;
            wanted = base.base;
            deltas.push(base);
        }
        let base = deltas.into_iter().rfold(None, |base, delta| Some(delta.resolved(base.as_ref())));
        Ok(capsule.resolved(base.as_ref()))
    }
}
