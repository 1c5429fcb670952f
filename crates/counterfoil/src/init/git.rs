//! What a git server finds outside the folder that it is given, and so would lose in a sandbox.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Places;

const AUTHOR: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "user.name"),
    ("GIT_AUTHOR_EMAIL", "user.email"),
    ("GIT_COMMITTER_NAME", "user.name"),
    ("GIT_COMMITTER_EMAIL", "user.email"),
];
const ONE_SETTING: [&str; 3] = ["GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_0", "GIT_CONFIG_VALUE_0"];
const IGNORE_SETTING: &str = "core.excludesFile";

pub fn may_set(variable: &str) -> bool {
    ONE_SETTING.contains(&variable) || AUTHOR.iter().any(|(name, _)| *name == variable)
}

/// The user's whole config is not handed over, as it may hold credentials.
pub fn variables(repository: &Path, places: &Places) -> Vec<(&'static str, String)> {
    let author = AUTHOR.into_iter().filter_map(|(name, key)| Some((name, ask(repository, &["config", key])?)));
    let ignore =
        ignore_file(repository, places).map(|file| ["1".into(), IGNORE_SETTING.into(), file.display().to_string()]);
    author.chain(ONE_SETTING.into_iter().zip(ignore.into_iter().flatten())).collect()
}

/// Without it, `git add .` would stage what the user keeps out of every repository.
pub fn ignore_file(repository: &Path, places: &Places) -> Option<PathBuf> {
    let named = ask(repository, &["config", "--path", IGNORE_SETTING]).map(|path| repository.join(path));
    Some(named.unwrap_or(places.settings.join("git/ignore"))).filter(|file| file.is_file())
}

/// Where the history is, which for a linked worktree or a submodule is elsewhere.
pub fn history_of(repository: &Path) -> Option<PathBuf> {
    let is_link = repository.join(".git").is_file();
    is_link.then(|| ask(repository, &["rev-parse", "--path-format=absolute", "--git-common-dir"]))?.map(PathBuf::from)
}

fn ask(folder: &Path, args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).current_dir(folder).output().ok().filter(|it| it.status.success())?;
    Some(str::from_utf8(&output.stdout).ok()?.trim().into())
}
