//! A user's folders, and a way to run programs confined among them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use counterfoil_sandbox::{Launch, Pipes, ProcessTree, Sandbox};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;
use tokio::time::timeout;

pub const PATH: &str = "/usr/bin:/bin";
const PATIENCE: Duration = Duration::from_secs(30);

const PRELUDE: &str = "
import errno, os, sys
def read(path):
    with open(path) as file: return file.read()
def write(path, text='new'):
    with open(path, 'w') as file: file.write(text)
def refused(action, *args, errors=(errno.EACCES, errno.EPERM, errno.EXDEV, errno.EOPNOTSUPP)):
    try: action(*args)
    except OSError as error: assert error.errno in errors, (action, args, error)
    else: raise AssertionError(f'allowed: {action} {args}')
def pause():
    print(flush=True); input()
";

pub struct World {
    pub sandbox: Sandbox,
    pub env: Vec<(&'static str, String)>,
    pub runtime: Runtime,
    root: TempDir,
}

pub struct Running<'a> {
    world: &'a World,
    tree: ProcessTree,
    pipes: Pipes,
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub blocked: Vec<String>,
}

impl World {
    pub fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let env = vec![("PATH", PATH.into())];
        let mut world = Self { sandbox: Sandbox::default(), env, runtime, root: TempDir::new().unwrap() };
        for file in ["notes/a", "work/a", "private/a", "state/key", "project/config", "project/readme", "project/src/a"]
        {
            world.write(file, "old");
        }
        world.sandbox.hidden = world.paths(&["state", "project/config", "project/lock"]);
        world.sandbox.home = world.path("state/homes/server");
        world
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name).components().collect()
    }

    pub fn paths(&self, names: &[&str]) -> Vec<PathBuf> {
        names.iter().map(|name| self.path(name)).collect()
    }

    /// As an editor saves: a new file takes the name.
    pub fn write(&self, name: &str, text: &str) {
        let (draft, path) = (self.path("draft"), self.path(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, text).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn launch(&self, program: impl AsRef<Path>, args: &[&str]) -> Launch {
        Launch {
            program: program.as_ref().into(),
            args: args.iter().map(Into::into).collect(),
            env: self.env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            folder: self.path(""),
            sandbox: Some(self.sandbox.clone()),
        }
    }

    pub fn start(&self, launch: &Launch) -> Running<'_> {
        let (tree, pipes) = self.runtime.block_on(async { launch.spawn().unwrap() });
        Running { world: self, tree, pipes }
    }

    pub fn start_python(&self, script: &str) -> Running<'_> {
        let indent = script.lines().nth(1).map_or(0, |line| line.len() - line.trim_start().len());
        let lines: Vec<_> = script.lines().map(|line| line.get(indent..).unwrap_or_default()).collect();
        self.start(&self.launch("python3", &["-c", &format!("{PRELUDE}{}", lines.join("\n"))]))
    }

    pub fn python(&self, script: &str) -> Outcome {
        self.start_python(script).succeed()
    }

    pub fn shell(&self, script: &str) -> Outcome {
        self.start(&self.launch("sh", &["-ec", script])).succeed()
    }
}

/// Runs a part of a case in a process of its own, under `wrapper` and after a script that ends in `exec`.
pub fn run_part(name: &str, wrapper: &[&str], before: &str) {
    let shell = ["sh", "-ec", &format!("{before} \"$0\"")].map(String::from);
    let mut words = wrapper.iter().map(ToString::to_string).chain(shell);
    let mut command = Command::new(words.next().unwrap());
    assert!(command.args(words).arg(env::current_exe().unwrap()).env("CASE", name).status().unwrap().success());
}

impl Running<'_> {
    /// Waits for the script to call `pause()`.
    pub fn paused(mut self) -> Self {
        let byte = self.world.runtime.block_on(async { timeout(PATIENCE, self.pipes.stdout.read_u8()).await });
        assert!(byte.unwrap().is_ok(), "{}", self.finish().stderr);
        self
    }

    pub fn resume(mut self) -> Self {
        self.world.runtime.block_on(self.pipes.stdin.write_all(b"\n")).unwrap();
        self
    }

    pub fn finish(self) -> Outcome {
        let Self { world, tree, mut pipes } = self;
        let outcome = async {
            let (mut stdout, mut stderr, mut blocked) = (String::new(), String::new(), Vec::new());
            let read = tokio::join!(
                pipes.stdout.read_to_string(&mut stdout),
                pipes.reports.stderr.read_to_string(&mut stderr)
            );
            read.0.and(read.1).unwrap();
            while let Some(destination) = pipes.reports.blocked.recv().await {
                blocked.push(destination);
            }
            Outcome { code: tree.end().await.unwrap().code(), stdout, stderr, blocked }
        };
        world.runtime.block_on(async { timeout(PATIENCE, outcome).await.unwrap() })
    }

    pub fn succeed(self) -> Outcome {
        let outcome = self.finish();
        assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
        outcome
    }

    pub fn end(self) {
        drop(self.pipes.stdin);
        self.world.runtime.block_on(async { timeout(PATIENCE, self.tree.end()).await }).unwrap().unwrap();
    }
}
