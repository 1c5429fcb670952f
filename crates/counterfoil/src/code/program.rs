//! Finds what really runs: through `PATH`, version managers' shims and `#!` lines.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, iter};

use counterfoil_sandbox::Launch;

use super::Runnable;
use super::command::file_name;
use super::error::{At, CodeError, Result};
use super::python::Environment;
use super::script::Language;
use super::tool::Tool;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Each of these answers `which NAME`.
const VERSION_MANAGERS: [&str; 6] = ["pyenv", "rbenv", "nodenv", "asdf", "mise", "volta"];
const MAX_LINKS: usize = 40;

/// A program, and the arguments that make it run some executable file.
pub struct Start {
    pub program: PathBuf,
    /// Empty if the file is the program itself. Otherwise the last is the file.
    pub args: Vec<OsString>,
}

impl Start {
    /// Does what the kernel and `env` would, so that the interpreter that is checked is the one that starts.
    pub fn of(file: &Path, launch: &Launch) -> Result<Self> {
        let head = head(file)?;
        let Some(mut words) = shebang(&head, file) else { return Ok(Self { program: file.into(), args: Vec::new() }) };
        if words.first().is_some_and(|first| file_name(first) == "env") {
            let rest = words.get(1).map_or("", |rest| rest.strip_prefix("-S").unwrap_or(rest));
            // What only `env` understands is left to it.
            let is_plain =
                |split: &Vec<String>| split.first().is_some_and(|it| !it.starts_with('-') && !it.contains('='));
            words = shlex::split(rest).filter(is_plain).unwrap_or(words);
        }
        let mut words = words.into_iter().map(OsString::from);
        let program = find(&words.next().unwrap_or_default(), launch)?;
        Ok(Self { program, args: words.chain([file.into()]).collect() })
    }

    pub fn runnable(self, args: &[OsString]) -> Runnable {
        let (code, args) = (links(&self.program).collect(), [&self.args, args].concat());
        Runnable { program: self.program, args, code, ..Runnable::default() }
    }
}

/// The interpreter, and the one argument that the kernel would pass it.
pub fn shebang(head: &str, file: &Path) -> Option<Vec<String>> {
    let mut lines = head.strip_prefix("#!")?.lines();
    let first = lines.next()?.trim();
    // Python's installers go through the shell when the path of Python would not fit on the first line.
    if let Some(line) = lines.next().and_then(|line| line.strip_prefix("'''exec' ")?.strip_suffix(r#" "$0" "$@""#)) {
        let mut words = shlex::split(line)?;
        if line.contains("$(dirname") {
            words = vec![file.canonicalize().ok()?.with_file_name(file_name(words.last()?)).to_str()?.into()];
        }
        return Some(words);
    }
    Some(first.splitn(2, [' ', '\t']).map(|word| word.trim().into()).collect())
}

pub fn head(file: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(file).and_then(|file| file.take(4096).read_to_end(&mut bytes)).at(file)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Links are kept, as Python finds its environment by the path that it was started with.
pub fn find(program: &OsStr, launch: &Launch) -> Result<PathBuf> {
    let found = look_up(program, launch).ok_or_else(|| CodeError::NoProgram(program.into()))?;
    // A shim runs unconfined, so the user must have chosen it: a script that names one proves nothing.
    let is_chosen = program == launch.program || search_path(launch).any(|folder| found.parent() == Some(&folder));
    match version_manager(&found, launch).filter(|_| is_chosen) {
        Some(manager) => Ok(manager.args(["which".into(), file_name(&found)]).run()?.trim_end().into()),
        None => Ok(found),
    }
}

/// The program of this name that belongs with the configured one.
pub fn beside(launch: &Launch, name: &str) -> Result<PathBuf> {
    let configured = find(&launch.program, launch)?;
    let sibling = links(&configured).map(|path| path.with_file_name(name)).find(|path| is_executable(path));
    // npm's own folder has scripts of these names, which are meant for Windows.
    let sibling = sibling.filter(|path| !path.ends_with(Path::new("node_modules/npm/bin").join(name)));
    find(sibling.as_ref().map_or(name.as_ref(), |path| path.as_os_str()), launch)
}

fn look_up(program: &OsStr, launch: &Launch) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(launch.folder.join(program).components().collect()).filter(|path: &PathBuf| is_executable(path));
    }
    search_path(launch).map(|folder| folder.join(program)).find(|path| is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub fn variable<'a>(launch: &'a Launch, name: &str) -> Option<&'a OsStr> {
    launch.env.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
}

fn search_path(launch: &Launch) -> impl Iterator<Item = PathBuf> {
    env::split_paths(variable(launch, "PATH").unwrap_or(DEFAULT_PATH.as_ref())).map(|it| launch.folder.join(it))
}

/// A `PATH` on which a server's children find this same interpreter, and no shim for it.
pub fn path_with(launch: &Launch, interpreter: &Path, first: Option<&Path>) -> (OsString, OsString) {
    let is_found = look_up(file_name(interpreter).as_ref(), launch).as_deref() == Some(interpreter);
    let ahead = first.into_iter().chain(interpreter.parent().filter(|_| !is_found)).map(PathBuf::from);
    let folders = ahead.chain(search_path(launch)).filter(|it| !it.as_os_str().as_encoded_bytes().contains(&b':'));
    ("PATH".into(), env::join_paths(folders).unwrap_or_default())
}

/// The version manager that this file is a shim of.
fn version_manager(shim: &Path, launch: &Launch) -> Option<Tool> {
    let (folder, real) = (shim.parent()?, shim.canonicalize().ok()?);
    let mut exports = Vec::new();
    let manager = if real.ends_with("volta-shim") && folder.ends_with(".volta/bin") {
        real.with_file_name("volta")
    } else if !folder.ends_with("shims") {
        return None;
    } else if real.ends_with("mise") {
        real
    } else {
        let lines: Vec<_> = head(shim).ok()?.lines().filter_map(shlex::split).collect();
        let exported = lines.iter().filter_map(|words| words.get(1).filter(|_| words.starts_with(&["export".into()])));
        let roots = exported.filter_map(|it| it.split_once('=')).filter(|(name, _)| name.ends_with("_ROOT"));
        exports.extend(roots.map(|(name, value)| (name.to_owned(), value.to_owned())));
        lines.iter().find_map(|words| match words.as_slice() {
            [exec, manager, verb, ..] if exec == "exec" && verb == "exec" => look_up(manager.as_ref(), launch),
            _ => None,
        })?
    };
    let name = file_name(&manager);
    VERSION_MANAGERS
        .contains(&name.as_str())
        .then(|| Tool::new(manager, launch, &name.to_uppercase(), &launch.folder).envs(exports))
}

/// The path, each link on the way from it, and the real file.
pub fn links(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let next = |path: &PathBuf| {
        let target = path.parent()?.join(path.read_link().ok()?);
        Some(target.parent()?.canonicalize().ok()?.join(target.file_name()?))
    };
    iter::successors(Some(path.to_owned()), next).take(MAX_LINKS)
}

/// What an interpreter reads of its own: its libraries, and for Python its environment.
pub fn interpreter_code(interpreter: &Path) -> Vec<PathBuf> {
    let mut code: Vec<_> = links(interpreter).collect();
    let mut prefixes = Vec::from_iter(prefix_of(interpreter));
    if Language::of(interpreter) == Some(Language::Python) {
        let environment = Environment::of(interpreter);
        code.extend(environment.venv);
        prefixes.extend(environment.base);
    }
    for prefix in prefixes {
        let is_self_contained = prefix.join("conda-meta").is_dir() || prefix.join("lib/modules").is_file();
        code.extend(if is_self_contained { vec![prefix] } else { vec![prefix.join("lib"), prefix.join("lib64")] });
    }
    code.retain(|path| path.exists());
    code
}

/// The folder above the `bin` that a program is really in.
pub fn prefix_of(program: &Path) -> Option<PathBuf> {
    Some(program.canonicalize().ok()?.parent().filter(|folder| folder.ends_with("bin"))?.parent()?.into())
}
