//! What a call is aimed at.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use super::{Globs, Verdict};
use crate::json::Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tool,
    Resource,
    Prompt,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Tool, Self::Resource, Self::Prompt];
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Tool => "tool",
            Self::Resource => "resource",
            Self::Prompt => "prompt",
        })
    }
}

#[derive(Debug)]
pub struct Subject<'a> {
    pub kind: Kind,
    pub name: &'a str,
    /// It shows only what its caller may see already, so it is allowed unless a rule restricts it.
    pub needs_no_grant: bool,
    /// Other spellings of the same thing. They can be denied, but earn no allow.
    aliases: Vec<String>,
    /// A URI with `..` in it may end up anywhere.
    climbs: bool,
    /// The fixed start of a URI template.
    template_start: Option<&'a str>,
    pub(super) input_schema: Option<&'a Json>,
}

impl<'a> Subject<'a> {
    pub fn new(kind: Kind, name: &'a str) -> Self {
        Self {
            kind,
            name,
            needs_no_grant: false,
            aliases: Vec::new(),
            climbs: false,
            template_start: None,
            input_schema: None,
        }
        .with_spellings_of(name)
    }

    /// Stands for every resource that a URI template can name.
    pub fn template(template: &'a str) -> Self {
        Self { template_start: template.split('{').next(), ..Self::new(Kind::Resource, template) }
    }

    pub fn with_schema(self, input_schema: Option<&'a Json>) -> Self {
        Self { input_schema, ..self }
    }

    pub fn needing_grant(self, needs_grant: bool) -> Self {
        Self { needs_no_grant: !needs_grant, ..self }
    }

    pub fn also_known_as(mut self, alias: &str) -> Self {
        if alias == self.name {
            return self;
        }
        self.aliases.push(alias.into());
        self.with_spellings_of(alias)
    }

    fn with_spellings_of(mut self, alias: &str) -> Self {
        if self.kind == Kind::Resource {
            let normal = Url::parse(alias).map_or_else(|_| alias.into(), String::from);
            for spelling in [alias, &normal] {
                let decoded = percent_decode_str(spelling).decode_utf8_lossy().replace(['\t', '\n', '\r'], "");
                self.climbs |= climbs(&decoded);
                self.aliases.extend([without_idle_segments(&decoded), decoded]);
            }
            self.aliases.push(normal);
        }
        self
    }

    /// Every name by which a glob could match it. `None` if that could be any.
    pub(super) fn spellings(&self) -> Option<impl Iterator<Item = &str>> {
        let is_definite = !self.climbs && self.template_start.is_none();
        is_definite.then(|| self.aliases.iter().map(String::as_str).chain([self.name]))
    }

    pub fn matches(&self, globs: &Globs) -> Verdict {
        if self.climbs && !globs.matches_everything() && !globs.patterns().is_empty() {
            Verdict::Unclear
        } else if globs.matches(self.name) {
            Verdict::Yes
        } else if self.aliases.iter().any(|alias| globs.matches(alias)) {
            Verdict::Unclear
        } else {
            Verdict::No
        }
    }

    /// Whether the globs match this, or something that this template can name.
    pub fn could_match(&self, globs: &Globs) -> bool {
        self.matches(globs) == Verdict::Yes || self.template_start.is_some_and(|start| globs.could_start_with(start))
    }
}

pub(super) fn climbs(path: &str) -> bool {
    path.split(['/', '\\']).any(|segment| segment == "..")
}

/// The path as a file system reads it: `a//b/./c/` is `a/b/c`. A URI's scheme keeps its slashes.
pub(super) fn without_idle_segments(text: &str) -> String {
    let (scheme, path) = text.split_at(text.find("://").map_or(0, |colon| colon + 3));
    let segments: Vec<_> = path.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
    [scheme, if path.starts_with('/') { "/" } else { "" }, &segments.join("/")].concat()
}
