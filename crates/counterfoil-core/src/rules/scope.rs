//! Which calls a rule, or a token's grant, is about.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Constraint, Globs, Kind, Paths, Subject, Verdict, may_declare};
use crate::json::{Ambiguity, Json};

#[derive(Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Globs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Globs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompts: Option<Globs>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub args: IndexMap<String, Constraint>,
}

#[derive(Debug, thiserror::Error)]
#[error("the folder {0:?} cannot be resolved")]
pub struct UnknownFolder(pub(super) String);

impl Scope {
    pub fn globs(&self, kind: Kind) -> Option<&Globs> {
        match kind {
            Kind::Tool => self.tools.as_ref(),
            Kind::Resource => self.resources.as_ref(),
            Kind::Prompt => self.prompts.as_ref(),
        }
    }

    /// A scope that names no tool, resource or prompt is about all of them.
    pub fn is_about_everything(&self) -> bool {
        self.tools.is_none() && self.resources.is_none() && self.prompts.is_none()
    }

    pub fn names(&self, subject: &Subject) -> Verdict {
        self.globs(subject.kind).map_or(self.is_about_everything().into(), |globs| subject.matches(globs))
    }

    /// Whether it names this, or something that this template can name.
    pub fn could_name(&self, subject: &Subject) -> bool {
        self.globs(subject.kind).map_or(self.is_about_everything(), |globs| subject.could_match(globs))
    }

    pub fn judge(&self, subject: &Subject, arguments: &Json, paths: &dyn Paths) -> Result<Verdict, Ambiguity> {
        match self.names(subject) {
            Verdict::No => Ok(Verdict::No),
            named => self.args.iter().try_fold(named, |so_far, (name, constraint)| {
                // An argument that the tool ignores is a decoy for those that it reads.
                let is_read = subject.input_schema.is_none_or(|schema| may_declare(schema, name));
                let at_most = if is_read { so_far } else { so_far.min(Verdict::Unclear) };
                Ok(at_most.min(constraint.judge(name, arguments, paths)?))
            }),
        }
    }

    /// Such as "`path` is an absolute path under /notes and `lines` is at most 100".
    pub fn conditions(&self) -> String {
        let each = self.args.iter().map(|(name, constraint)| format!("`{name}` is {constraint}"));
        each.collect::<Vec<_>>().join(" and ")
    }

    /// Such as "tools that match git__* when `path` is given".
    pub fn describe(&self) -> String {
        let kinds = Kind::ALL.into_iter().filter_map(|kind| Some(format!("{kind}s that match {}", self.globs(kind)?)));
        let what = if self.is_about_everything() { "anything".into() } else { kinds.collect::<Vec<_>>().join(" and ") };
        if self.args.is_empty() { what } else { format!("{what} when {}", self.conditions()) }
    }

    pub(super) fn locate_folders(&mut self, paths: &dyn Paths) -> Result<(), UnknownFolder> {
        self.args.values_mut().flat_map(Constraint::folders).try_for_each(|folder| folder.locate(paths))
    }

    /// Writes each folder as the place that it leads to now, for a scope that is about to be signed.
    pub fn fix_folders(&mut self, paths: &dyn Paths) -> Result<(), UnknownFolder> {
        self.args.values_mut().flat_map(Constraint::folders).try_for_each(|folder| folder.fix(paths))
    }
}
