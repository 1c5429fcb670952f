//! Recognises the servers of `profiles.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::recipe::Local;

/// The options of launchers and interpreters that are followed by a value.
const WITH_VALUE: [&str; 9] =
    ["-p", "--package", "--registry", "--from", "--with", "--python", "--index", "--index-url", "--require"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    pub npm: Option<String>,
    pypi: Option<String>,
    programs: Vec<String>,
    pub folders: bool,
    pub network: Option<String>,
    pub sampling: bool,
    pub unconfined: Option<String>,
    pub data: Option<Data>,
    pub git: bool,
    pub path: Option<String>,
    pub read_only: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    pub variable: String,
    pub file: PathBuf,
}

#[expect(clippy::expect_used, reason = "the file is part of the program, and every test of `init` reads it")]
static PROFILES: LazyLock<BTreeMap<String, Profile>> =
    LazyLock::new(|| toml::from_str(include_str!("profiles.toml")).expect("valid"));

/// The server's profile if it has one, and which argument names its code, if the command is not the server itself.
pub fn recognise(local: &Local) -> (Option<&'static Profile>, Option<usize>) {
    let (program, args) = (local.program(), local.args.iter().map(|arg| arg.text.now.as_str()));
    if !matches!(program, "npx" | "uvx" | "node" | "bun" | "ruby" | "sh" | "bash") && !program.starts_with("python") {
        return (PROFILES.values().find(|it| it.programs.iter().any(|name| name == program)), None);
    }
    let mut words = [""].into_iter().chain(args.clone()).zip(args).enumerate();
    let code = words.find(|(_, (flag, word))| !word.starts_with('-') && !WITH_VALUE.contains(flag));
    let Some((index, (flag, word))) = code else { return (None, None) };
    let script = local.path_of(word).and_then(|path| path.canonicalize().ok()).unwrap_or_default();
    let is_it = |profile: &&Profile| match program {
        "npx" => profile.npm.as_deref() == Some(without_version(word)),
        _ if program == "uvx" || flag == "-m" => profile.pypi == Some(without_version(word).replace('_', "-")),
        _ => profile.npm.as_ref().is_some_and(|npm| script.ancestors().any(|it| is_package(it, npm))),
    };
    (PROFILES.values().find(is_it), Some(index))
}

pub fn is_package(folder: &Path, npm: &str) -> bool {
    folder.ends_with(Path::new("node_modules").join(npm))
}

fn without_version(package: &str) -> &str {
    let end = package.char_indices().skip(1).find(|(_, char)| "@=<>~[".contains(*char));
    end.and_then(|(at, _)| package.get(..at)).unwrap_or(package)
}
