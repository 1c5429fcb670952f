//! The code of a command that is already on this machine.

use std::path::{Path, PathBuf};

use counterfoil_sandbox::Launch;

use super::command::{file_name, portable};
use super::error::{At, CodeError, Result};
use super::hashing::Scope;
use super::program::{self, Start};
use super::python::{self, Environment};
use super::script::{Invocation, Language, Main};
use super::{Runnable, read_json};

pub struct Local {
    pub runnable: Runnable,
    pub interpreter: Option<PathBuf>,
    pub parts: Vec<Part>,
}

/// A file or package to pin.
pub struct Part {
    /// For the lock, so the same on every machine.
    pub name: String,
    pub path: PathBuf,
    pub scope: Scope,
}

impl Local {
    pub fn find(launch: &Launch) -> Result<Self> {
        let mut local = Self::program(launch)?;
        local.add_arguments(launch)?;
        Ok(local.tidied())
    }

    /// Code that cannot be found is left for the interpreter to find, or to complain of.
    pub fn unpinned(launch: &Launch) -> Result<Runnable> {
        let mut local = Self::program(launch)?;
        let _ = local.add_arguments(launch);
        Ok(Runnable { notes: Vec::new(), ..local.tidied().runnable })
    }

    /// For a program that is an open file, which needs no grant and no pin of its own.
    pub fn in_memory(file: &Path, launch: &Launch) -> Result<Self> {
        let mut local = Self::starting(file, launch)?;
        if local.interpreter.is_none() {
            local.runnable.code.clear();
        }
        Ok(local.tidied())
    }

    fn program(launch: &Launch) -> Result<Self> {
        let file = program::find(&launch.program, launch)?;
        let mut local = Self::starting(&file, launch)?;
        if local.interpreter.as_ref() != Some(&file) {
            local.add_file(&launch.program.to_string_lossy(), &file, launch)?;
        }
        Ok(local)
    }

    fn starting(file: &Path, launch: &Launch) -> Result<Self> {
        let start = Start::of(file, launch)?;
        let interpreter = (!start.args.is_empty() || language_of(file).is_some()).then(|| start.program.clone());
        let mut local = Self { runnable: start.runnable(&launch.args), interpreter, parts: Vec::new() };
        if let Some(interpreter) = &local.interpreter {
            local.runnable.code.extend(program::interpreter_code(interpreter));
            local.runnable.env.push(program::path_with(launch, interpreter, None));
        }
        local.add_user_packages(launch);
        Ok(local)
    }

    /// The private home folder would hide what `pip install --user` installed.
    fn add_user_packages(&mut self, launch: &Launch) {
        let environment = self.python();
        if let Some((environment, base)) = environment.as_ref().and_then(|it| Some((it, it.user_base(launch)?))) {
            self.runnable.code.extend(environment.site_folders(&base));
            self.runnable.env.push(("PYTHONUSERBASE".into(), base.into()));
        }
    }

    fn add_arguments(&mut self, launch: &Launch) -> Result<()> {
        let own = || self.parts.is_empty().then(|| language_of(&self.runnable.program)).flatten();
        let Some(language) = Language::of(&launch.program).or_else(own) else { return Ok(()) };
        let Invocation { preloads, main } = language.invocation(&launch.args);
        for preload in preloads {
            let path = launch.folder.join(preload.strip_prefix("file://").unwrap_or(&preload));
            if path.is_file() {
                self.add_file(&preload, &path, launch)?;
            }
        }
        match main {
            Main::Script(script) => self.add_file(&script, &script_file(language, launch.folder.join(&script)), launch),
            Main::Module(module) if self.add_module(&module, &launch.folder, launch) => Ok(()),
            Main::Module(module) => Err(CodeError::Unclear(format!(
                "the module {module} was not found where {} looks; install it there, or set `pin = false`",
                self.runnable.program.display()
            ))),
            Main::Unknown => {
                let name = file_name(&launch.program);
                self.runnable.notes.push(format!("only {name} itself is pinned, not the code that it goes on to run"));
                Ok(())
            }
        }
    }

    fn add_file(&mut self, word: &str, file: &Path, launch: &Launch) -> Result<()> {
        let real = file.canonicalize().at(file)?;
        if !real.is_file() {
            return Err(CodeError::Unclear(format!("{} is not a file; name the script itself", file.display())));
        }
        self.parts.push(Part { name: portable(word, launch), path: file.into(), scope: Scope::File });
        self.runnable.code.extend(program::links(file));
        let folder = real.parent().unwrap_or(&real);
        self.runnable.code.extend(real.ancestors().filter(|it| it.ends_with("node_modules")).last().map(PathBuf::from));
        if let Some((name, path)) = node_package(&real) {
            self.parts.push(Part { name: format!("node_modules/{name}"), path, scope: Scope::Package });
        } else if matches!(self.language(), Some(Language::Node | Language::Bun | Language::Deno)) {
            // Where its imports are found, and what says which kind of module it is.
            // A server that can write here must not widen its own sandbox with a link.
            let is_real = |path: &PathBuf| path.canonicalize().is_ok_and(|real| real.file_name() == path.file_name());
            let above = |name| folder.ancestors().map(move |folder| folder.join(name)).filter(is_real);
            self.runnable.code.extend(above("node_modules").chain(above("package.json").take(1)));
        } else if folder.ends_with("bin") {
            self.runnable.code.extend(Environment::of(&real).venv);
            if let Some(module) = python::entry_module(&program::head(&real)?) {
                self.add_module(module, folder, launch);
            }
        }
        Ok(())
    }

    /// Says whether it was found.
    fn add_module(&mut self, module: &str, first: &Path, launch: &Launch) -> bool {
        let Some(found) = self.python().and_then(|python| python.find(module, first, launch)) else { return false };
        // The working folder holds more than code, so opening it is the user's choice.
        let holds_home = std::env::home_dir().is_some_and(|home| home.starts_with(&found.found_in));
        if found.found_in == launch.folder || holds_home {
            let folder = found.found_in.display();
            self.runnable.notes.push(format!("in a sandbox, Python finds {module} only if `read` grants {folder}"));
        } else {
            self.runnable.code.push(found.found_in);
        }
        self.runnable.code.push(found.path.clone());
        let scope = if found.path.is_dir() { Scope::Package } else { Scope::File };
        self.parts.push(Part { name: format!("module {}", file_name(&found.path)), path: found.path, scope });
        true
    }

    fn language(&self) -> Option<Language> {
        language_of(self.interpreter.as_ref()?)
    }

    fn python(&self) -> Option<Environment> {
        self.interpreter.as_deref().filter(|_| self.language() == Some(Language::Python)).map(Environment::of)
    }

    fn tidied(mut self) -> Self {
        self.runnable.tidy();
        self
    }
}

fn language_of(program: &Path) -> Option<Language> {
    program::links(program).find_map(Language::of)
}

/// Node and Python also run a folder, and Node a file named without its ending.
fn script_file(language: Language, path: PathBuf) -> PathBuf {
    let mut candidates = vec![path.clone()];
    if language == Language::Python {
        candidates.push(path.join("__main__.py"));
    } else if language == Language::Node {
        let manifest = read_json::<serde_json::Value>(&path.join("package.json"));
        let main = manifest.and_then(|it| Some(path.join(it.get("main")?.as_str()?)));
        candidates
            .extend([Some(path.with_added_extension("js")), main, Some(path.join("index.js"))].into_iter().flatten());
    }
    candidates.into_iter().find(|it| it.is_file()).unwrap_or(path)
}

/// The name and folder of the installed package that a file belongs to.
fn node_package(file: &Path) -> Option<(String, PathBuf)> {
    let modules = file.ancestors().find(|folder| folder.ends_with("node_modules"))?;
    let inside = file.parent()?.strip_prefix(modules).ok()?;
    let name: PathBuf = inside.iter().take(if inside.to_str()?.starts_with('@') { 2 } else { 1 }).collect();
    let folder = modules.join(&name);
    folder.join("package.json").is_file().then(|| (name.to_string_lossy().into(), folder))
}
