//! What a configured command asks for, judged by its words alone.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::slice;

use counterfoil_sandbox::Launch;
use url::Url;

use super::error::{CodeError, Result};
use super::npm::Npx;
use super::script::{Invocation, Language};
use super::uv::Uvx;

#[derive(Debug)]
pub enum Command {
    Npx(Npx),
    Uvx(Uvx),
    Other,
}

impl Command {
    pub fn parse(launch: &Launch) -> Result<Self> {
        Ok(match (file_name(&launch.program).as_str(), launch.args.as_slice()) {
            ("npx", args) => Self::Npx(Npx::parse(args, false)?),
            ("npm", [verb, args @ ..]) if verb == "exec" || verb == "x" => Self::Npx(Npx::parse(args, true)?),
            ("uvx", args) => Self::Uvx(Uvx::parse(args)?),
            ("uv", [tool, run, args @ ..]) if tool == "tool" && run == "run" => Self::Uvx(Uvx::parse(args)?),
            _ => Self::Other,
        })
    }

    /// The words that choose code, in a form that is the same for every user of the config.
    pub fn identity(&self, launch: &Launch) -> String {
        let words = match self {
            Self::Npx(npx) => npx.identity(),
            Self::Uvx(uvx) => uvx.identity(),
            Self::Other => {
                let invocation = Language::of(&launch.program).map(|language| language.invocation(&launch.args));
                let program = launch.program.to_string_lossy().into();
                [program].into_iter().chain(invocation.iter().flat_map(Invocation::identity)).collect()
            }
        };
        words.iter().map(|word| portable(word, launch)).collect::<Vec<_>>().join(" ")
    }
}

pub fn file_name(path: impl AsRef<OsStr>) -> String {
    Path::new(&path).file_name().unwrap_or_default().to_string_lossy().into()
}

/// A path in the working or home folder is written from there. Other words stay as they are.
pub fn portable(word: &str, launch: &Launch) -> String {
    let path = Path::new(word.strip_prefix("file://").or(word.strip_prefix("file:")).unwrap_or(word));
    if let Some((name, location)) = word.split_once('@').filter(|_| word.contains("file:") && !path.is_absolute()) {
        return format!("{name}@{}", portable(location.trim(), launch));
    }
    let within = |folder: &Path| path.strip_prefix(folder).ok().filter(|_| folder.parent().is_some());
    let home = std::env::home_dir().unwrap_or_default();
    match (within(&launch.folder), within(&home)) {
        (Some(rest), in_home) if in_home.is_none() || !home.starts_with(&launch.folder) => {
            format!("./{}", rest.display())
        }
        (_, Some(rest)) => format!("~/{}", rest.display()),
        _ => word.into(),
    }
}

/// Whether these portable texts differ at most by which folder was home. Another `HOME` must not void a pin.
pub fn is_same(one: &str, other: &str) -> bool {
    let is_in_home = |short: &str, long: &str| {
        short.starts_with("~/") && !long.starts_with('~') && short.get(1..).is_some_and(|rest| long.ends_with(rest))
    };
    let (one, other) = (one.split(' '), other.split(' '));
    one.clone().count() == other.clone().count()
        && one.zip(other).all(|(a, b)| a == b || is_in_home(a, b) || is_in_home(b, a))
}

/// The words after `npx` or `uvx`.
pub struct Words<'a> {
    tool: &'static str,
    rest: slice::Iter<'a, OsString>,
}

pub enum Word<'a> {
    /// With what followed its `=`.
    Option(&'a str, Option<&'a str>),
    Plain(&'a OsString),
}

impl<'a> Words<'a> {
    pub fn new(tool: &'static str, args: &'a [OsString]) -> Self {
        Self { tool, rest: args.iter() }
    }

    /// Ends at `--`.
    pub fn next(&mut self) -> Option<Word<'a>> {
        let word = self.rest.next().filter(|word| *word != "--")?;
        Some(match word.to_str().filter(|text| text.starts_with('-')) {
            Some(text) => text.split_once('=').map_or(Word::Option(text, None), |(a, b)| Word::Option(a, Some(b))),
            None => Word::Plain(word),
        })
    }

    pub fn value(&mut self, option: &str, attached: Option<&'a str>) -> Result<String> {
        let value = attached.or_else(|| self.rest.next()?.to_str());
        value.map(String::from).ok_or_else(|| CodeError::Unclear(format!("`{} {option}` needs a value", self.tool)))
    }

    pub fn unknown(&self, option: &str) -> CodeError {
        CodeError::UnknownOption { tool: self.tool, option: option.into() }
    }

    /// The command and its arguments: the plain words met so far, then all that are left.
    pub fn finish(self, plain: Vec<OsString>) -> Result<(String, Vec<OsString>)> {
        let mut words = plain.into_iter().chain(self.rest.cloned());
        match words.next().and_then(|word| word.into_string().ok()) {
            Some(command) if !command.is_empty() && !command.starts_with('-') => Ok((command, words.collect())),
            _ => Err(CodeError::Unclear(format!("`{}` needs a package to run; name it in `args`", self.tool))),
        }
    }
}

/// The address of a package goes into the lock, where a secret must not.
pub fn refuse_credentials(spec: &str) -> Result<()> {
    let address = spec.find("http").and_then(|start| Url::parse(spec.get(start..)?).ok()).filter(Url::has_host);
    match address {
        Some(url) if !url.username().is_empty() || url.password().is_some() || url.query().is_some() => {
            Err(CodeError::Unclear(format!(
                "the address of a package on {} has a login or a query, which would go into the lock; \
                 keep credentials in the settings of npm, uv or git",
                url.host_str().unwrap_or_default()
            )))
        }
        _ => Ok(()),
    }
}
