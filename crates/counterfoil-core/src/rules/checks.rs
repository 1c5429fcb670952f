//! The single checks that a constraint is made of. Each judges one value.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;

use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use url::{Host, Url};

use super::subject::{climbs, without_idle_segments};
use super::{Globs, UnknownFolder, Verdict, globs};
use crate::json::{Decimal, Json};

/// The file system, as far as rules need it.
pub trait Paths {
    /// `None` if the path cannot be judged, as when it is relative to a folder that we do not know.
    fn readings(&self, path: &str) -> Option<Readings>;
}

/// The places that one path may lead to, since tools differ in how they resolve it.
pub struct Readings {
    /// Absolute and with `..` folded away, but with no link followed.
    pub written: PathBuf,
    pub resolved: Vec<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AnyOf<T>(
    #[serde(deserialize_with = "globs::one_or_many", bound(deserialize = "T: Deserialize<'de>"))] pub Vec<T>,
);

impl<T: fmt::Display> fmt::Display for AnyOf<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.iter().map(T::to_string).collect::<Vec<_>>().join(" or "))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Literal(pub Json);

impl TryFrom<Value> for Literal {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(_) | Value::Number(_) | Value::Bool(_) => Ok(Self(value.into())),
            _ => Err("expected a string, a number, true or false"),
        }
    }
}

impl Literal {
    pub fn judge(&self, value: &Json) -> Verdict {
        match (self.0.as_str(), value.as_str()) {
            (Some(wanted), Some(given)) => (wanted == given).into(),
            _ if self.0.is_number() => compare(value, self.0.text(), Ordering::is_eq),
            _ if self.0.decode::<bool>().and(value.decode::<bool>()).is_some() => (self.0 == *value).into(),
            // Many tools take "5" for 5, and 1 for true.
            _ => Verdict::Unclear,
        }
    }
}

/// Compares exactly, and as the float that many tools will round the number to.
pub fn compare(value: &Json, bound: &str, holds: fn(Ordering) -> bool) -> Verdict {
    let both = || {
        let exact = Decimal::parse(value.text())?.cmp(&Decimal::parse(bound)?);
        let rounded = value.text().parse::<f64>().ok()?.partial_cmp(&bound.parse().ok()?)?;
        Some(Verdict::from(holds(exact)).agreed(holds(rounded).into()))
    };
    both().unwrap_or(Verdict::Unclear)
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Globs")]
pub struct Glob {
    pub anywhere: Globs,
    /// Present if a pattern has a slash, and so describes a path.
    by_segment: Option<Globs>,
}

impl TryFrom<Globs> for Glob {
    type Error = globset::Error;

    fn try_from(anywhere: Globs) -> Result<Self, Self::Error> {
        let is_path = anywhere.patterns().iter().any(|pattern| pattern.contains('/'));
        Ok(Self { by_segment: is_path.then(|| anywhere.by_segment()).transpose()?, anywhere })
    }
}

impl Glob {
    pub fn judge(&self, text: &str, paths: &dyn Paths) -> Verdict {
        let matched = self.anywhere.matches(text);
        match &self.by_segment {
            Some(_) if climbs(text) => Verdict::Unclear,
            Some(by_segment) if matched => Verdict::Yes.agreed(by_segment.matches(text).into()),
            _ if matched => Verdict::Yes,
            _ if self.may_match_as_path(text, paths) => Verdict::Unclear,
            _ => Verdict::No,
        }
    }

    /// Whether the text could lead to a file that matches, though it is not spelled so.
    fn may_match_as_path(&self, text: &str, paths: &dyn Paths) -> bool {
        let matches = |name: &OsStr| self.anywhere.matches(&name.to_string_lossy());
        self.anywhere.matches(&without_idle_segments(text.trim().trim_matches(['"', '\''])))
            || match paths.readings(text) {
                Some(Readings { written, resolved }) => resolved
                    .iter()
                    .chain([&written])
                    .any(|path| matches(path.as_os_str()) || path.file_name().is_some_and(matches)),
                None => climbs(text),
            }
    }
}

impl Serialize for Glob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.anywhere.serialize(serializer)
    }
}

/// To allow, a regex without anchors must match the whole value. To deny, it need only be found in it.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern {
    pub found: Regex,
    whole: Regex,
}

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, regex::Error> {
        let found = Regex::new(&pattern)?;
        // An author who anchors one end has chosen to leave the other open, but `^a|b` anchors only `a`.
        let is_anchored = pattern.starts_with('^') || pattern.ends_with('$') && !pattern.ends_with("\\$");
        let whole = if is_anchored && !has_branches(&pattern) {
            found.clone()
        } else {
            Regex::new(&format!(r"\A(?:{pattern})\z"))?
        };
        Ok(Self { found, whole })
    }
}

fn has_branches(pattern: &str) -> bool {
    use regex_syntax::ast::{Ast, parse::Parser};
    !Parser::new().parse(pattern).is_ok_and(|ast| !matches!(ast, Ast::Alternation(_)))
}

impl Pattern {
    pub fn judge(&self, text: &str) -> Verdict {
        Verdict::from(self.found.is_match(text)).agreed(self.whole.is_match(text).into())
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.found.as_str().serialize(serializer)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Folder {
    path: String,
    /// Where it led when the rules were compiled, so that a link made later cannot move it. A token's has only its path.
    #[serde(skip)]
    places: Vec<PathBuf>,
}

impl Folder {
    pub fn locate(&mut self, paths: &dyn Paths) -> Result<(), UnknownFolder> {
        let Readings { written, resolved } =
            paths.readings(&self.path).ok_or_else(|| UnknownFolder(self.path.clone()))?;
        self.path = written.to_string_lossy().into();
        self.places = resolved.into_iter().chain([written]).collect();
        Ok(())
    }

    pub fn fix(&mut self, paths: &dyn Paths) -> Result<(), UnknownFolder> {
        self.locate(paths)?;
        self.path =
            std::mem::take(&mut self.places).first().map(|real| real.to_string_lossy().into()).unwrap_or_default();
        Ok(())
    }

    pub fn judge(&self, readings: &Readings) -> Verdict {
        let holds =
            |path: &PathBuf| path.starts_with(&self.path) || self.places.iter().any(|place| path.starts_with(place));
        match readings.resolved.iter().map(|path| holds(path).into()).reduce(Verdict::agreed) {
            Some(Verdict::No) if holds(&readings.written) => Verdict::Unclear,
            verdict => verdict.unwrap_or(Verdict::Unclear),
        }
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.path)
    }
}

/// A host, or with `*.` any host beneath it.
#[derive(Debug)]
pub struct HostPattern {
    host: String,
    beneath: bool,
}

impl HostPattern {
    pub fn judge(&self, text: &str) -> Verdict {
        match host_of(text) {
            None => Verdict::Unclear,
            Some(host) if self.beneath => host.strip_suffix(&self.host).is_some_and(|rest| rest.ends_with('.')).into(),
            Some(host) => (host == self.host).into(),
        }
    }
}

/// `None` for a URL that parsers are known to disagree about.
fn host_of(text: &str) -> Option<String> {
    let authority = text.split_once("://")?.1.split(['/', '?', '#']).next()?;
    let is_odd = |char: char| matches!(char, '@' | '\\' | '%') || char.is_whitespace() || char.is_control();
    let url = Url::parse(text).ok().filter(|_| !authority.is_empty() && !authority.contains(is_odd))?;
    normal_host(url.host_str()?)
}

fn normal_host(text: &str) -> Option<String> {
    Some(match Host::parse(text.trim_end_matches('.')).ok()? {
        Host::Ipv6(address) if address.to_ipv4_mapped().is_some() => address.to_canonical().to_string(),
        host => host.to_string(),
    })
}

impl fmt::Display for HostPattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", if self.beneath { "*." } else { "" }, self.host)
    }
}

impl Serialize for HostPattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for HostPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let bare = text.strip_prefix("*.");
        match normal_host(bare.unwrap_or(&text)).filter(|host| !host.contains('*')) {
            Some(host) => Ok(Self { host, beneath: bare.is_some() }),
            None => Err(serde::de::Error::custom("expected a host such as `example.com` or `*.example.com`")),
        }
    }
}
