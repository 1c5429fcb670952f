//! `uvx` and `uv tool run`: what they would run, installed by uv into an environment of its own.

mod options;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use url::Url;

pub use self::options::Uvx;
use super::command::{file_name, refuse_credentials};
use super::error::{At, CodeError, Result};
use super::installs::entries;
use super::program::{self, Start};
use super::python::Environment;
use super::tool::{self, LOCAL_ARCHIVES, Tool};
use super::{Runnable, Source};

/// Versions are chosen for every Python from this one up, if the package allows. The MCP SDK needs it.
const OLDEST_PYTHON: &str = "3.10";
/// uv expands this in a requirement, and keeps it as written in what it resolves.
const ARCHIVES_VARIABLE: &str = "COUNTERFOIL_ARCHIVES";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Locked {
    /// One that is known to work, for a machine whose own does not.
    python: String,
    /// Each exact requirement, with the platforms that it is for, and the hashes of all its archives.
    packages: BTreeMap<String, String>,
}

impl Locked {
    pub(super) fn from_requirements(python: String, text: &str) -> Result<Self> {
        let mut packages = BTreeMap::new();
        for line in text.replace("\\\n", " ").lines().map(str::trim) {
            let mut parts = line.split("--hash=").map(str::trim);
            let Some(requirement) = parts.next().filter(|it| !it.is_empty() && !it.starts_with(['#', '-'])) else {
                continue;
            };
            refuse_credentials(requirement)?;
            let hashes = parts.collect::<Vec<_>>().join(" ");
            if hashes.is_empty() && !requirement.contains("git+") {
                return Err(CodeError::Unclear(format!("uv has no hash for {requirement}, so it cannot be pinned")));
            }
            packages.insert(requirement.into(), hashes);
        }
        Ok(Self { python, packages })
    }

    pub(super) fn to_requirements(&self) -> String {
        let line = |(requirement, hashes): (&String, &String)| {
            hashes.split_whitespace().fold(requirement.clone(), |line, hash| line + " --hash=" + hash) + "\n"
        };
        self.packages.iter().map(line).collect()
    }

    /// With a digest of the hashes, so that other archives of the same version show.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.packages.iter().map(|(requirement, hashes)| {
            let requirement = requirement.replace(&format!("${{{ARCHIVES_VARIABLE}}}/"), "").replacen("==", " ", 1);
            format!("{requirement} ({:.8})", blake3::hash(hashes.as_bytes()).to_hex().as_str())
        })
    }
}

pub fn python(folder: &Path) -> PathBuf {
    folder.join("venv/bin/python")
}

impl Uvx {
    pub fn resolve(&self, source: &Source, scratch: &Path) -> Result<Locked> {
        let _progress = tool::progress(format!("Resolving {}", self.command));
        let input = scratch.join("requirements.in");
        fs::write(&input, self.copy_archives(source, scratch)?.join("\n")).at(&input)?;
        let resolve = |oldest: Option<&str>| {
            let uv = self.pip(source, scratch, "compile")?.args([&input]).args(&self.choices);
            let uv = uv.args(["--universal", "--generate-hashes", "--no-header", "--no-annotate"]);
            let uv = uv.args((!self.settings.iter().any(|it| it == "--offline")).then_some("--refresh"));
            let text = uv.args(oldest.map(|version| format!("--python-version={version}"))).run()?;
            Locked::from_requirements(Environment::of(&python(scratch)).version.unwrap_or_default(), &text)
        };
        self.make_environment(source, scratch, self.python.as_deref())?;
        let mut locked = match self.python {
            Some(_) => resolve(None),
            None => resolve(Some(OLDEST_PYTHON)).or_else(|error| match &error {
                CodeError::Tool { output, .. } if !output.contains("Failed to fetch") => resolve(None),
                _ => Err(error),
            }),
        };
        // As uvx does, look for a newer Python if the package wants one.
        if let (Err(CodeError::Tool { output, .. }), None) = (&locked, &self.python)
            && let Some(version) = wanted_python(output)
        {
            locked = self.make_environment(source, scratch, Some(&format!(">={version}"))).and_then(|()| resolve(None));
        }
        locked.map_err(|error| self.explain(error))
    }

    pub fn install(&self, source: &Source, locked: &Locked, folder: &Path) -> Result<()> {
        let _progress = tool::progress(format!("Installing {}", self.command));
        self.copy_archives(source, folder)?;
        let list = folder.join("requirements.txt");
        fs::write(&list, locked.to_requirements()).at(&list)?;
        // A commit has no hash but its id. Either way nothing is installed that is not listed.
        let strictness = if locked.packages.values().any(String::is_empty) { "--no-deps" } else { "--require-hashes" };
        let install = |python: Option<&str>| {
            self.make_environment(source, folder, python)?;
            // Copies, as a link would share its contents with uv's cache and with other environments.
            let uv = self.pip(source, folder, "install")?.args([strictness, "--link-mode=copy", "--compile-bytecode"]);
            uv.args([Path::new("-r"), &list]).run().map(drop).map_err(|error| self.explain(error))
        };
        install(self.python.as_deref()).or_else(|error| {
            let tried = Environment::of(&python(folder)).version;
            let may_help = self.python.is_none() && !error.is_changed_code() && tried.as_ref() != Some(&locked.python);
            if may_help { install(Some(&locked.python)).map_err(|_| error) } else { Err(error) }
        })?;
        self.executable(folder).map(drop)
    }

    pub fn runnable(&self, source: &Source, folder: &Path) -> Result<Runnable> {
        let mut runnable = Start::of(&self.executable(folder)?, source.launch)?.runnable(&self.args);
        // The bytecode that was compiled at install is hashed, and more would count as a change.
        runnable.env.push(("PYTHONDONTWRITEBYTECODE".into(), "1".into()));
        if folder.join("venv/bin/readabilipy").exists() {
            // The reference fetch server uses this. It runs `npm install` in its own read-only package, and dies if
            // that fails. With this setting npm only prints its usage, and the package falls back to Python.
            runnable.env.push(("npm_config_usage".into(), "true".into()));
        }
        runnable.env.push(program::path_with(source.launch, &python(folder), None));
        runnable.code.extend([folder.into()].into_iter().chain(program::interpreter_code(&python(folder))));
        Ok(runnable)
    }

    fn executable(&self, folder: &Path) -> Result<PathBuf> {
        let plain = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
        let all: Vec<_> = entries(&folder.join("venv/bin")).collect();
        let exact = all.iter().find(|path| file_name(path) == self.command);
        exact.or(all.iter().find(|path| plain(&file_name(path)) == plain(&self.command))).cloned().ok_or_else(|| {
            let is_ours = |name: &String| !["activate", "deactivate", "py"].iter().any(|it| name.starts_with(it));
            let names: std::collections::BTreeSet<_> = all.iter().map(file_name).filter(is_ours).collect();
            let fix = "write `uvx --from PACKAGE COMMAND`";
            CodeError::Unclear(format!("no command `{}` was installed; {fix} with one of {names:?}", self.command))
        })
    }

    fn make_environment(&self, source: &Source, folder: &Path, python: Option<&str>) -> Result<()> {
        let _ = fs::remove_dir_all(folder.join("venv"));
        let python = python.map(|it| if it.contains('/') { source.launch.folder.join(it) } else { it.into() });
        let uv =
            self.uv(source)?.args(["venv", "--no-project"]).args([folder.join("venv")]).args(&self.python_settings);
        uv.args(python.into_iter().flat_map(|python| ["--python".into(), python])).run().map(drop)
    }

    fn pip(&self, source: &Source, folder: &Path, verb: &str) -> Result<Tool> {
        let archives = Url::from_file_path(folder.join(LOCAL_ARCHIVES)).map(|url| url.path().to_owned());
        let uv = self.uv(source)?.envs([(ARCHIVES_VARIABLE, archives.unwrap_or_default())]).args(["pip", verb]);
        let uv = uv.args(["--python".into(), python(folder)]).args((!source.install_scripts).then_some("--no-build"));
        let links = self.find_links.iter().map(|it| tool::local_path(it, source.launch).unwrap_or_else(|| it.into()));
        Ok(uv.args(&self.index_settings).args(links.flat_map(|place| ["--find-links".into(), place])))
    }

    /// It works in the root folder, as it reads the settings of any project above where it works.
    fn uv(&self, source: &Source) -> Result<Tool> {
        let uv = Tool::new(program::beside(source.launch, "uv")?, source.launch, "UV_", Path::new("/"));
        Ok(uv.args(["--color=never", "--no-progress"]).args(&self.settings))
    }

    /// Returns the requirements as uv is to see them.
    fn copy_archives(&self, source: &Source, folder: &Path) -> Result<Vec<String>> {
        let copy = |requirement: &String| {
            let (name, place) = requirement.split_once('@').filter(|(_, it)| it.contains("file:")).unzip();
            let Some(archive) = tool::local_path(place.unwrap_or(requirement).trim(), source.launch) else {
                return Ok(requirement.clone());
            };
            let name = name.map(|name| format!("{name} @ ")).unwrap_or_default();
            Ok(format!("{name}file://${{{ARCHIVES_VARIABLE}}}/{}", tool::copy_archive(&archive, folder)?))
        };
        [&self.from].into_iter().chain(&self.with).map(copy).collect()
    }

    fn explain(&self, error: CodeError) -> CodeError {
        let CodeError::Tool { output, .. } = &error else { return error };
        let said = output.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        if said.contains("hash mismatch") {
            CodeError::Changed(vec![format!("an archive of {} or its dependencies", self.command)])
        } else if said.contains("--no-build") || said.contains("building source distributions") {
            let named = said.split_once("wheels are required for `").and_then(|(_, rest)| rest.split('`').next());
            CodeError::NeedsScripts(named.map_or_else(|| format!("{} or a dependency", self.command), String::from))
        } else {
            error
        }
    }
}

fn wanted_python(complaint: &str) -> Option<String> {
    let (_, rest) = complaint.split_once("Python>=").or(complaint.split_once("Python >="))?;
    Some(rest.split(|it: char| !it.is_ascii_digit() && it != '.').next()?.trim_end_matches('.').into())
}
