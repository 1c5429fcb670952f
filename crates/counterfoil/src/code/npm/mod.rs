//! `npx` and `npm exec`: what they would run, installed by npm and started by Node.

mod locked;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use counterfoil_sandbox::Launch;

pub use self::locked::Locked;
use super::command::{Word, Words, refuse_credentials};
use super::error::{At, CodeError, Result};
use super::program::{self, Start};
use super::tool::{self, LOCAL_ARCHIVES, Tool};
use super::{Runnable, Source, write_whole};

/// These hold whatever the user's settings say.
const FIXED: &[&str] = &[
    "--global=false",
    "--workspaces=false",
    "--dry-run=false",
    "--save=true",
    "--save-prod",
    "--package-lock=true",
    "--lockfile-version=3",
    "--omit-lockfile-registry-resolved=true",
    "--install-strategy=hoisted",
    "--bin-links=true",
    "--audit=false",
    "--fund=false",
    "--update-notifier=false",
    "--color=false",
    "--loglevel=error",
];

#[derive(Debug, Default, PartialEq)]
pub struct Npx {
    /// From `--package`. Without any, the command is itself a package.
    packages: Vec<String>,
    command: String,
    args: Vec<OsString>,
    /// Passed on to npm.
    settings: Vec<String>,
    is_yes: bool,
}

impl Npx {
    /// `npm exec` takes options of its own from after the command too, up to `--`.
    pub fn parse(args: &[OsString], is_exec: bool) -> Result<Self> {
        let (mut npx, mut plain) = (Self::default(), Vec::new());
        let mut words = Words::new(if is_exec { "npm exec" } else { "npx" }, args);
        while let Some(word) = words.next() {
            match word {
                Word::Option("-y" | "--yes", None | Some("true")) => npx.is_yes = true,
                Word::Option("-q" | "--quiet" | "-s" | "--silent" | "--ignore-scripts", None) => {}
                Word::Option("--no-fund" | "--no-audit" | "--no-update-notifier" | "--prefer-online", None) => {}
                Word::Option(name @ "--loglevel", value) => drop(words.value(name, value)?),
                Word::Option(name @ "--package", value) => npx.packages.push(words.value(name, value)?),
                Word::Option(name @ "-p", value) if !is_exec => npx.packages.push(words.value(name, value)?),
                Word::Option(name @ ("--offline" | "--prefer-offline" | "--legacy-peer-deps"), None) => {
                    npx.settings.push(name.into());
                }
                Word::Option(name @ ("--registry" | "--before"), value) => {
                    npx.settings.push(format!("{name}={}", words.value(name, value)?));
                }
                Word::Option(name, _) => return Err(words.unknown(name)),
                Word::Plain(word) => {
                    plain.push(word.clone());
                    if !is_exec {
                        break;
                    }
                }
            }
        }
        (npx.command, npx.args) = words.finish(plain)?;
        npx.specs().iter().try_for_each(|spec| refuse_credentials(spec))?;
        Ok(npx)
    }

    pub fn identity(&self) -> Vec<String> {
        let packages = self.packages.iter().flat_map(|spec| ["--package", spec]);
        ["npx"].into_iter().chain(packages).chain([self.command.as_str()]).map(String::from).collect()
    }

    fn specs(&self) -> &[String] {
        if self.packages.is_empty() { std::slice::from_ref(&self.command) } else { &self.packages }
    }

    /// Chooses versions, and runs nothing of theirs.
    pub fn resolve(&self, source: &Source, scratch: &Path) -> Result<Locked> {
        self.refuse_project_command(source.launch)?;
        let _progress = tool::progress(format!("Resolving {}", self.command));
        let specs = self.copy_archives(source.launch, scratch)?;
        write_whole(&scratch.join("package.json"), &serde_json::json!({}))?;
        let mut npm = self.npm(source, scratch)?.args(["install", "--package-lock-only", "--ignore-scripts"]);
        if !source.install_scripts {
            // npm builds a repository in order to read it, whatever it is told about scripts.
            npm = npm.args(["--git=counterfoil-no-git"]);
            if let Some(spec) = specs.iter().find(|spec| is_repository(spec)) {
                return Err(CodeError::NeedsScripts(spec.clone()));
            }
        }
        npm.args(["--prefer-online", "--"]).args(specs).run().map_err(|error| match error {
            CodeError::Tool { output, .. } if output.contains("counterfoil-no-git") => {
                CodeError::NeedsScripts(format!("a git dependency of {}", self.command))
            }
            other => other,
        })?;
        let file = scratch.join("package-lock.json");
        let lock = serde_json::from_slice(&fs::read(&file).at(&file)?).map_err(Into::into).at(&file)?;
        Locked::from_npm(lock, (!self.packages.is_empty()).then_some(&self.command))
    }

    pub fn install(&self, source: &Source, locked: &Locked, folder: &Path) -> Result<()> {
        if let Some(name) = locked.built_from_git().filter(|_| !source.install_scripts) {
            return Err(CodeError::NeedsScripts(name.into()));
        }
        let _progress = tool::progress(format!("Installing {}", self.command));
        self.copy_archives(source.launch, folder)?;
        let (manifest, lock) = locked.to_npm();
        write_whole(&folder.join("package.json"), &manifest)?;
        write_whole(&folder.join("package-lock.json"), &lock)?;
        let scripts = format!("--ignore-scripts={}", !source.install_scripts);
        let install = |cache: &str| {
            let npm = self.npm(source, folder)?.args(["ci", cache, "--legacy-peer-deps", &scripts]);
            // Newer releases of npm want this as well, and older ones ignore it.
            npm.envs([("npm_config_dangerously_allow_all_scripts", source.install_scripts.to_string())]).run()
        };
        let installed = install("--prefer-offline").or_else(|error| match &error {
            // A cached list of versions may be older than the pin.
            CodeError::Tool { output, .. } if output.contains("ETARGET") => install("--prefer-online"),
            _ => Err(error),
        });
        installed.map(drop).map_err(|error| match error {
            CodeError::Tool { output, .. } if output.contains("EINTEGRITY") => {
                CodeError::Changed(vec![format!("an archive of {} or its dependencies", self.command)])
            }
            other => other,
        })
    }

    pub fn runnable(&self, source: &Source, locked: &Locked, folder: &Path, node: &Path) -> Result<Runnable> {
        let bins = folder.join("node_modules/.bin");
        let (link, script) = (bins.join(&locked.bin), folder.join(&locked.script));
        // A dependency with a command of the same name may have taken the link.
        let script = if link.canonicalize().ok() == Some(script.canonicalize().at(&script)?) { link } else { script };
        let path = program::path_with(source.launch, node, Some(&bins));
        let launch = Launch { env: vec![path.clone()], ..source.launch.clone() };
        let start = match Start::of(&script, &launch)? {
            Start { program, args } if program.ends_with("node") => Start { program: node.into(), args },
            other => other,
        };
        let mut runnable = start.runnable(&self.args);
        runnable.env.push(path);
        runnable.code.extend([folder.into()].into_iter().chain(program::interpreter_code(node)));
        let skipped = locked.with_scripts().join(", ");
        if !source.install_scripts && !skipped.is_empty() {
            let fix = "if the server needs them, set `install_scripts = true`";
            runnable.notes.push(format!("the install scripts of {skipped} were not run; {fix}"));
        }
        Ok(runnable)
    }

    fn npm(&self, source: &Source, folder: &Path) -> Result<Tool> {
        let path = program::path_with(source.launch, &node(source.launch)?, None);
        let npm = Tool::new(program::beside(source.launch, "npm")?, source.launch, "NPM_CONFIG_", folder);
        Ok(npm.envs([path]).args(FIXED).args(&self.settings))
    }

    /// Returns the specs as npm is to see them.
    fn copy_archives(&self, launch: &Launch, folder: &Path) -> Result<Vec<String>> {
        let copy = |spec: &String| match tool::local_path(spec, launch) {
            Some(archive) => Ok(format!("./{LOCAL_ARCHIVES}/{}", tool::copy_archive(&archive, folder)?)),
            None => Ok(spec.clone()),
        };
        self.specs().iter().map(copy).collect()
    }

    /// npx would run the project's own command, and the registry's package of that name may be a stranger's.
    fn refuse_project_command(&self, launch: &Launch) -> Result<()> {
        let mut commands = launch.folder.ancestors().map(|folder| folder.join("node_modules/.bin").join(&self.command));
        match commands.find(|path| path.exists()) {
            Some(own) if !self.is_yes && self.packages.is_empty() && !self.command.contains('/') => {
                let fix = "give that as `command`, or add `-y` to install from the registry";
                Err(CodeError::Unclear(format!("npx would run {} here; {fix}", own.display())))
            }
            _ => Ok(()),
        }
    }
}

pub fn node(launch: &Launch) -> Result<PathBuf> {
    program::beside(launch, "node")
}

/// `owner/name` is short for a repository on GitHub.
fn is_repository(spec: &str) -> bool {
    let is_shorthand = spec.contains('/') && !spec.contains(['@', ':']) && !spec.starts_with('.');
    is_shorthand || ["git+", "git:", "github:", "gitlab:", "bitbucket:", "gist:"].iter().any(|it| spec.starts_with(it))
}
