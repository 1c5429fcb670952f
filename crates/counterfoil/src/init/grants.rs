//! Proposes what a local server may reach, from its profile and its arguments.

use std::path::{Path, PathBuf};

use counterfoil_sandbox::{Network, Sandbox};

use super::profiles::{self, Profile};
use super::recipe::Local;
use super::{Places, git};

/// Files that are written, with a journal or a draft beside them.
const DATA_FILES: [&str; 6] = ["db", "sqlite", "sqlite3", "duckdb", "jsonl", "log"];
const PROJECT_FILES: [&str; 3] = ["package.json", "pyproject.toml", "Gemfile"];
const MODULE_PATHS: [&str; 2] = ["PYTHONPATH", "NODE_PATH"];
const SYSTEM: [&str; 6] = ["/usr", "/etc", "/bin", "/dev", "/proc", "/sys"];

pub enum Confinement {
    Sandbox(Grants),
    /// With the reason.
    Unconfined(String),
}

#[derive(Default)]
pub struct Grants {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Why it has the whole network, if it has any.
    pub network: Option<String>,
    /// It names no folder but works on any, so it gets the widest that it is likely to be sent to.
    pub is_guess: bool,
}

impl Confinement {
    /// `project` is the one whose file the entry is in.
    pub(super) fn propose(local: &Local, project: Option<&Path>, places: &Places) -> Self {
        let (profile, code) = profiles::recognise(local);
        if let Some(reason) = profile.and_then(|profile| profile.unconfined.clone()) {
            return Self::Unconfined(reason);
        }
        let mut args: Vec<_> = local.args.iter().map(|arg| if arg.is_secret { "" } else { &*arg.text.now }).collect();
        let code = code.and_then(|index| local.path_of(args.drain(..=index).next_back()?));
        let named = args.into_iter().filter_map(|arg| local.path_of(arg).or_else(|| local.path_of(path_in(arg)?)));
        let mut grants = match profile {
            Some(profile) => Grants::known(profile, local, named, project.unwrap_or(&places.home)),
            None => Grants::unknown(local, named),
        };
        if profile.is_some_and(|profile| profile.git) {
            grants.read.extend(grants.write.first().and_then(|repository| git::ignore_file(repository, places)));
            let histories: Vec<_> = grants.write.iter().filter_map(|repository| git::history_of(repository)).collect();
            grants.write.extend(histories);
        }
        let script = code.filter(|code| profile.is_none() && code.exists());
        grants.read.extend(script.map(|script| project_of(&script, places)).into_iter().chain(local.cwd.clone()));
        grants.write = outermost(&grants.write, &[]);
        grants.read = outermost(&grants.read, &grants.write);
        let network = if grants.network.is_some() { Network::Open } else { Network::Off };
        match (Sandbox { network, ..Sandbox::default() }).check() {
            Ok(_) => Self::Sandbox(grants),
            Err(unenforceable) => Self::Unconfined(unenforceable.to_string()),
        }
    }
}

impl Grants {
    fn known(profile: &Profile, local: &Local, named: impl Iterator<Item = PathBuf>, widest: &Path) -> Self {
        let named: Vec<_> = named.filter(|_| profile.folders).collect();
        let is_guess = profile.folders && named.is_empty();
        let data = profile.data.as_ref().and_then(|data| local.env.get(&data.variable));
        let data = data.and_then(|file| Path::new(&file.text.now).parent()).filter(|folder| folder.is_absolute());
        let others = data.into_iter().chain(is_guess.then_some(widest)).map(PathBuf::from);
        let write = named.into_iter().filter(|path| path.exists()).chain(others).collect();
        Self { read: Vec::new(), write, network: profile.network.clone(), is_guess }
    }

    fn unknown(local: &Local, named: impl Iterator<Item = PathBuf>) -> Self {
        let network = Some("Counterfoil does not know which hosts it needs".into());
        let mut grants = Self { network, write: local.cwd.iter().cloned().collect(), ..Self::default() };
        let settings = local.env.iter().filter(|(name, value)| !value.is_secret && *name != "PATH");
        let (searched, settings): (Vec<_>, _) = settings.partition(|(name, _)| MODULE_PATHS.contains(&name.as_str()));
        let searched = searched.into_iter().flat_map(|(_, folders)| folders.text.now.split(':'));
        grants.read.extend(searched.filter_map(|folder| local.path_of(folder)).filter(|folder| folder.exists()));
        let in_env = settings.into_iter().filter_map(|(_, value)| path_in(&value.text.now)).map(PathBuf::from);
        for path in named.chain(in_env).filter(|path| !SYSTEM.iter().any(|system| path.starts_with(system))) {
            let is_data = path.extension().is_some_and(|it| DATA_FILES.iter().any(|data| it == *data));
            match path.parent() {
                _ if path.is_dir() => grants.write.push(path),
                Some(folder) if is_data && folder.is_dir() => grants.write.push(folder.into()),
                _ if path.is_file() => grants.read.push(path),
                _ => {}
            }
        }
        grants
    }

    pub fn include_home(&self, places: &Places) -> bool {
        self.read.iter().chain(&self.write).any(|path| places.home.starts_with(path))
    }

    /// If so, the server can read every file that was ever committed there, whatever the rules say of paths.
    pub fn include_git(&self) -> bool {
        self.read.iter().chain(&self.write).any(|path| path.ends_with(".git") || path.join(".git").exists())
    }
}

/// The absolute path in a word such as `--root=/srv` or `sqlite:///srv/app.db`.
fn path_in(word: &str) -> Option<&str> {
    let value = word.split_once('=').filter(|_| word.starts_with('-')).map_or(word, |(_, value)| value);
    let path = ["file://", "sqlite://"].iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value);
    path.starts_with('/').then_some(path)
}

/// A script needs the modules around it, but is not given the home folder for lying in it.
fn project_of(script: &Path, places: &Places) -> PathBuf {
    let folders = || script.ancestors().filter(|it| it.is_dir()).take_while(|it| !places.home.starts_with(it));
    let project = folders().find(|folder| PROJECT_FILES.iter().any(|file| folder.join(file).exists()));
    project.or(folders().next()).unwrap_or(script).into()
}

/// The paths that lie under no other, and under none of `covered`.
fn outermost(paths: &[PathBuf], covered: &[PathBuf]) -> Vec<PathBuf> {
    let mut sorted = paths.to_vec();
    sorted.sort();
    sorted.dedup_by(|inner, outer| inner.starts_with(outer));
    sorted.retain(|path| !covered.iter().any(|outer| path.starts_with(outer)));
    sorted
}
