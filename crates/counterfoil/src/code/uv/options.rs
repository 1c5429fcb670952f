//! The command line of `uvx`.

use std::ffi::OsString;

use crate::code::command::{Word, Words, file_name, refuse_credentials};
use crate::code::error::{CodeError, Result};

#[derive(Debug, Default, PartialEq)]
pub struct Uvx {
    /// The requirement that provides the command.
    pub(super) from: String,
    pub(super) with: Vec<String>,
    pub(super) python: Option<String>,
    pub(super) command: String,
    pub(super) args: Vec<OsString>,
    /// Passed on to uv: always, when it picks a Python, when it fetches, and when it picks versions.
    pub(super) settings: Vec<String>,
    pub(super) python_settings: Vec<String>,
    pub(super) index_settings: Vec<String>,
    pub(super) choices: Vec<String>,
    pub(super) find_links: Vec<String>,
}

impl Uvx {
    pub fn parse(args: &[OsString]) -> Result<Self> {
        let (mut uvx, mut from, mut plain) = (Self::default(), None, Vec::new());
        let mut words = Words::new("uvx", args);
        while let Some(word) = words.next() {
            let (name, attached) = match word {
                Word::Option(name, attached) => (name, attached),
                Word::Plain(word) => {
                    plain.push(word.clone());
                    break;
                }
            };
            let mut value = || words.value(name, attached);
            match name {
                "--from" => from = Some(requirement(&value()?)),
                "-w" | "--with" => uvx.with.extend(split_list(&value()?).iter().map(|it| requirement(it))),
                "-p" | "--python" => uvx.python = Some(value()?),
                "-f" | "--find-links" => uvx.find_links.push(value()?),
                "-i" | "--index-url" | "--index" | "--default-index" | "--extra-index-url" | "--index-strategy"
                | "--keyring-provider" => uvx.index_settings.extend([name.into(), value()?]),
                "--no-index" => uvx.index_settings.push(name.into()),
                "--prerelease" | "--resolution" | "--exclude-newer" => uvx.choices.extend([name.into(), value()?]),
                "--managed-python" | "--no-managed-python" => uvx.python_settings.push(name.into()),
                "--offline"
                | "--native-tls"
                | "--system-certs"
                | "--no-config"
                | "--no-python-downloads"
                | "-n"
                | "--no-cache" => uvx.settings.push(name.into()),
                // Pinning makes these moot.
                "-q" | "--quiet" | "--no-progress" | "--isolated" | "--refresh" | "-U" | "--upgrade" => {}
                _ => return Err(words.unknown(name)),
            }
        }
        let (target, args) = words.finish(plain)?;
        [&target].into_iter().chain(&from).chain(&uvx.with).try_for_each(|it| refuse_credentials(it))?;
        (uvx.command, uvx.from) = match from {
            Some(from) => (target, from),
            None => (command_of(&target)?, requirement(&target)),
        };
        Ok(Self { args, ..uvx })
    }

    pub fn identity(&self) -> Vec<String> {
        let python = self.python.iter().flat_map(|python| ["--python", python]);
        let with = self.with.iter().flat_map(|with| ["--with", with]);
        let words = ["uvx", "--from", &self.from].into_iter().chain(with).chain(python);
        words.chain([self.command.as_str()]).map(String::from).collect()
    }
}

/// `name@1.0` and `name@latest` are uvx's own forms.
fn requirement(target: &str) -> String {
    match target.split_once('@').filter(|_| !target.contains(['/', ':'])) {
        Some((name, "latest")) => name.into(),
        Some((name, version)) => format!("{name}=={version}"),
        None => target.into(),
    }
}

/// Without `--from`, the command has the name of its package.
fn command_of(target: &str) -> Result<String> {
    let name = target.split(|it: char| !it.is_alphanumeric() && !"-_.".contains(it)).next().unwrap_or_default();
    if target.ends_with(".whl") {
        Ok(file_name(target).split('-').next().unwrap_or_default().into())
    } else if name.is_empty() || target.strip_prefix(name).is_some_and(|rest| rest.starts_with(['/', ':', '+'])) {
        Err(CodeError::Unclear(format!("it is unclear what `uvx {target}` runs; write `uvx --from {target} COMMAND`")))
    } else {
        Ok(name.into())
    }
}

/// A comma parts requirements, except among extras or before another bound.
fn split_list(list: &str) -> Vec<String> {
    let mut requirements: Vec<String> = Vec::new();
    for piece in list.split(',').map(str::trim) {
        match requirements.last_mut() {
            Some(last) if last.rfind('[') > last.rfind(']') || piece.starts_with(['<', '>', '=', '!', '~']) => {
                last.extend([",", piece]);
            }
            _ => requirements.push(piece.into()),
        }
    }
    requirements
}
