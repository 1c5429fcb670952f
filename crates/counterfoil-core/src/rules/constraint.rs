//! What one argument must be like: the language that rules are written in.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::checks::{AnyOf, Folder, Glob, HostPattern, Literal, Pattern, compare};
use super::{Paths, Verdict};
use crate::json::{Ambiguity, Json};

/// Every check that is present must hold.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a constraint, such as { equals = \"main\" } or { under = \"/home/me\" }")]
pub struct Constraint {
    #[serde(skip_serializing_if = "Option::is_none")]
    equals: Option<Literal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    one_of: Option<Vec<Literal>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    glob: Option<Glob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    regex: Option<Pattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_length: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    under: Option<AnyOf<Folder>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<AnyOf<HostPattern>>,
}

impl Constraint {
    /// Judges the argument with this dotted name. A list is `Yes` if every element is, `No` if none
    /// can be, and otherwise `Unclear`; so an allow needs every element and a deny needs any.
    pub fn judge(&self, name: &str, within: &Json, paths: &dyn Paths) -> Result<Verdict, Ambiguity> {
        if let Some(elements) = within.as_array() {
            return agreed(elements.map(|element| self.judge(name, &element, paths)));
        }
        if name.is_empty() {
            return Ok(self.judge_value(within, paths));
        }
        let Some(object) = within.as_object() else { return Ok(Verdict::Unclear) };
        // A dot may be a step into an object or part of a key, and both may be present.
        let steps = name.match_indices('.').map(|(dot, _)| name.split_at(dot)).chain([(name, "")]);
        agreed(steps.filter_map(|(key, rest)| match object.check_case(key) {
            Ok(()) => Some(self.judge(rest.trim_start_matches('.'), object.get(key)?, paths)),
            Err(ambiguity) => Some(Err(ambiguity)),
        }))
    }

    fn judge_value(&self, value: &Json, paths: &dyn Paths) -> Verdict {
        let verdict = self.judge_as_written(value, paths);
        // Python servers accept a list that arrives as the text of one.
        let inner = value.as_str().filter(|text| text.trim_start().starts_with('['));
        let inner = inner.and_then(|text| Json::parse(text.into_owned()).ok());
        let elements = inner.iter().filter_map(Json::as_array).flatten();
        elements.map(|element| self.judge_as_written(&element, paths)).fold(verdict, Verdict::agreed)
    }

    fn judge_as_written(&self, value: &Json, paths: &dyn Paths) -> Verdict {
        let text = value.as_str();
        let as_text = |judge: &dyn Fn(&str) -> Verdict| text.as_deref().map_or(Verdict::Unclear, judge);
        let is_under = |folders: &[Folder], path: &str| match paths.readings(path) {
            Some(readings) => Verdict::any(folders.iter().map(|folder| folder.judge(&readings))),
            None => Verdict::Unclear,
        };
        let verdicts = [
            self.equals.as_ref().map(|literal| literal.judge(value)),
            self.one_of.as_ref().map(|literals| Verdict::any(literals.iter().map(|literal| literal.judge(value)))),
            self.glob.as_ref().map(|glob| as_text(&|text| glob.judge(text, paths))),
            self.regex.as_ref().map(|regex| as_text(&|text| regex.judge(text))),
            self.min.as_ref().map(|min| compare(value, &min.to_string(), Ordering::is_ge)),
            self.max.as_ref().map(|max| compare(value, &max.to_string(), Ordering::is_le)),
            self.max_length.map(|max| as_text(&|text| text.chars().nth(max).is_none().into())),
            self.under.as_ref().map(|folders| as_text(&|path| is_under(&folders.0, path))),
            self.host.as_ref().map(|hosts| as_text(&|url| Verdict::any(hosts.0.iter().map(|host| host.judge(url))))),
        ];
        Verdict::all(verdicts.into_iter().flatten())
    }

    pub(super) fn folders(&mut self) -> impl Iterator<Item = &mut Folder> {
        self.under.iter_mut().flat_map(|folders| &mut folders.0)
    }
}

/// With nothing to judge (a missing argument, an empty list), no rule matches.
fn agreed(mut verdicts: impl Iterator<Item = Result<Verdict, Ambiguity>>) -> Result<Verdict, Ambiguity> {
    let mut so_far = verdicts.next().unwrap_or(Ok(Verdict::No))?;
    while so_far != Verdict::Unclear
        && let Some(next) = verdicts.next()
    {
        so_far = so_far.agreed(next?);
    }
    Ok(so_far)
}

/// Completes the sentence "The argument is…", for a model that was refused.
impl fmt::Display for Constraint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let parts = [
            self.equals.as_ref().map(|literal| literal.0.to_string()),
            self.one_of.as_ref().map(|literals| format!("one of {}", Json::of(literals))),
            self.glob.as_ref().map(|glob| format!("text that matches the glob {}", glob.anywhere)),
            self.regex.as_ref().map(|regex| format!("text that matches the regex {}", regex.found)),
            self.min.as_ref().map(|min| format!("at least {min}")),
            self.max.as_ref().map(|max| format!("at most {max}")),
            self.max_length.map(|max| format!("at most {max} characters long")),
            self.under.as_ref().map(|folders| format!("an absolute path under {folders}")),
            self.host.as_ref().map(|hosts| format!("a URL on {hosts}")),
        ];
        match parts.into_iter().flatten().collect::<Vec<_>>().as_slice() {
            [] => out.write_str("given"),
            parts => out.write_str(&parts.join(" and ")),
        }
    }
}
