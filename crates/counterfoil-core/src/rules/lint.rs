//! Finds rules that name nothing, as a mistyped deny protects nothing.

use super::globs::could_start_with;
use super::{Kind, Rules, Subject, Verdict};
use crate::json::Json;
use crate::text::nearest;

impl Rules {
    /// Takes every tool's listed name and input schema. `pending` is how the names begin of the
    /// servers whose tools are not known yet.
    pub fn warnings(&self, tools: &[(&str, Json)], pending: &[String]) -> Vec<String> {
        let is_pending = |glob: &str| pending.iter().any(|start| could_start_with(glob, start));
        let names: Vec<&str> = tools.iter().map(|(name, _)| *name).collect();
        let hint = |guess: Option<&str>| guess.map(|guess| format!(" (did you mean `{guess}`?)")).unwrap_or_default();
        let mut warnings = Vec::new();
        for rule in &self.rules {
            let (label, Some(globs)) = (&rule.label, &rule.tools) else { continue };
            for glob in globs.unmatched(&names).filter(|glob| !is_pending(glob)) {
                let hint = hint(nearest(glob, names.iter().copied()));
                warnings.push(format!("{label}: `{glob}` matches no known tool{hint}"));
            }
            if rule.args.is_empty() || globs.patterns().iter().any(|glob| is_pending(glob)) {
                continue;
            }
            let named = tools.iter().filter(|(name, _)| rule.names(&Subject::new(Kind::Tool, name)) == Verdict::Yes);
            let schemas: Vec<&Json> = named.map(|(_, schema)| schema).collect();
            for argument in rule.args.keys() {
                if !schemas.is_empty() && !schemas.iter().any(|schema| may_declare(schema, argument)) {
                    let known: Vec<_> =
                        schemas.iter().filter_map(|schema| schema.get("properties")?.as_object()).collect();
                    let known: Vec<_> =
                        known.iter().flat_map(|properties| properties.iter().map(|(key, _)| key)).collect();
                    let hint = hint(nearest(argument, known.iter().map(|key| &**key)));
                    warnings.push(format!("{label}: no tool that it names has an argument `{argument}`{hint}"));
                }
            }
        }
        warnings
    }
}

/// True also where the schema does not list its properties, since then we cannot tell.
fn may_declare(schema: &Json, name: &str) -> bool {
    let Some(properties) = schema.get("items").as_ref().unwrap_or(schema).get("properties") else {
        return true;
    };
    properties.get(name).is_some()
        || name
            .split_once('.')
            .is_some_and(|(key, rest)| properties.get(key).is_some_and(|inner| may_declare(&inner, rest)))
}
