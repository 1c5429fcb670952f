//! What "calls like this" means: the same tool, aimed at the same places.

use std::path::Path;

use counterfoil_core::approval::places;
use counterfoil_core::rules::{Paths, Scope};
use counterfoil_store::Pending;
use serde_json::{Map, Value, json};
use url::Url;

use super::AnswerError;
use crate::files::LocalPaths;

pub fn similar_calls(pending: &Pending, under: Option<&str>) -> Result<Scope, AnswerError> {
    let refusal = |cause: &dyn std::fmt::Display| AnswerError::NoGrant(cause.to_string());
    if pending.proposal.question.askers.is_none() {
        return Err(refusal(&"it is asked about each time"));
    }
    let mut args = Map::new();
    for (name, values) in places(&pending.arguments) {
        let each = |place: &dyn Fn(&str) -> Option<String>| {
            values.iter().map(|value| place(&value.as_str()?)).collect::<Option<Vec<_>>>()
        };
        let is_run = ["command", "cmd", "script", "args"].iter().any(|word| name.to_ascii_lowercase().contains(word));
        let constraint = match (each(&|path| folder_of(path, under)), each(&host_of)) {
            (Some(folders), _) if !is_run => json!({"under": folders}),
            (_, Some(hosts)) if !is_run => json!({"host": hosts}),
            _ => json!({"one_of": values}),
        };
        args.insert(name, constraint);
    }
    if under.is_some() && !args.values().any(|constraint| constraint.get("under").is_some()) {
        return Err(refusal(&"none of its arguments is an absolute path"));
    }
    let scope = serde_json::from_value::<Scope>(json!({"args": Value::Object(args)}));
    let mut scope = scope.map_err(|_| refusal(&"it names a place in a form that cannot be compared"))?;
    scope.fix_folders(&LocalPaths::new(None)).map_err(|error| refusal(&error))?;
    Ok(scope)
}

/// A file at the top of the file system, or of the home folder, stands only for itself.
fn folder_of(text: &str, chosen: Option<&str>) -> Option<String> {
    let path = LocalPaths::new(None).readings(text)?.resolved.into_iter().next()?;
    let is_modest = |folder: &&Path| folder.parent().is_some() && Some(*folder) != std::env::home_dir().as_deref();
    let folder = path.parent().filter(|_| !path.is_dir()).filter(is_modest).unwrap_or(&path);
    chosen.or(folder.to_str()).map(String::from)
}

fn host_of(text: &str) -> Option<String> {
    Url::parse(text).ok()?.host_str().map(String::from)
}
