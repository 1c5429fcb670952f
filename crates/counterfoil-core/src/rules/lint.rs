//! Finds rules that name nothing, as a mistyped deny protects nothing.

use super::globs::could_start_with;
use super::schema::may_declare;
use super::{Globs, Kind, Rules, Subject, Verdict};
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
            let label = &rule.label;
            for glob in
                rule.scope.tools.iter().flat_map(|globs| globs.unmatched(&names)).filter(|glob| !is_pending(glob))
            {
                let hint = hint(nearest(glob, names.iter().copied()));
                warnings.push(format!("{label}: `{glob}` matches no known tool{hint}"));
            }
            let awaits = |globs: &Globs| globs.patterns().iter().any(|glob| is_pending(glob));
            if rule.scope.args.is_empty() || rule.scope.tools.as_ref().map_or(!pending.is_empty(), awaits) {
                continue;
            }
            let named =
                tools.iter().filter(|(name, _)| rule.scope.names(&Subject::new(Kind::Tool, name)) == Verdict::Yes);
            let schemas: Vec<&Json> = named.map(|(_, schema)| schema).collect();
            for argument in rule.scope.args.keys().filter(|name| rule.scope.tools.is_some() || *name != "uri") {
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
