//! Keeps a client's roots within a server's grants. Some servers swap their own folders for the
//! roots, and would then be left with none that they can open.

use std::path::PathBuf;

use counterfoil_core::json::Json;
use counterfoil_sandbox::Sandbox;
use indexmap::IndexMap;
use url::Url;

/// A root inside a grant stays, one that holds grants becomes those, and any other goes.
pub fn within(sandbox: &Sandbox, result: Json) -> Json {
    let real = |path: &PathBuf| path.canonicalize().unwrap_or(path.clone());
    let grants: Vec<_> = sandbox.read.iter().chain(&sandbox.write).map(real).collect();
    let (Some(object), Some(roots)) = (result.as_object(), result.get("roots")) else { return result };
    let mut kept = IndexMap::new();
    for root in roots.as_array().into_iter().flatten() {
        let uri = root.get("uri").and_then(|uri| uri.decode::<Url>());
        let Some(path) = uri.and_then(|uri| uri.to_file_path().ok()).as_ref().map(real) else { continue };
        if grants.iter().any(|grant| path.starts_with(grant)) {
            kept.insert(path, root);
            continue;
        }
        for grant in grants.iter().filter(|grant| grant.starts_with(&path) && grant.is_dir()) {
            let root = Url::from_file_path(grant).map(|uri| serde_json::json!({"uri": uri}).into());
            kept.extend(root.map(|root| (grant.clone(), root)));
        }
    }
    object.with("roots", Json::array(kept.values())).into()
}
