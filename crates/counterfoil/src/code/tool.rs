//! Runs the user's own npm, uv or version manager, for a bounded time and away from our standard streams.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io, thread};

use counterfoil_core::text::visible;
use counterfoil_sandbox::{Launch, Pipes, Reports};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::io::AsyncReadExt;

use super::command::file_name;
use super::error::{At, CodeError, Result};

const TIME_LIMIT: Duration = Duration::from_mins(10);
const QUOTED_LINES: usize = 12;

/// The folder, within an install, for copies of archives that were named by path.
pub const LOCAL_ARCHIVES: &str = "archives";

pub struct Tool {
    program: PathBuf,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    folder: PathBuf,
}

impl Tool {
    /// It gets our environment, and over that the server's `PATH` and its settings that start with `prefix`.
    pub fn new(program: PathBuf, launch: &Launch, prefix: &str, folder: &Path) -> Self {
        let is_setting = |name: &OsStr| name == "PATH" || name.to_string_lossy().to_uppercase().starts_with(prefix);
        let env = env::vars_os().chain(launch.env.iter().filter(|(name, _)| is_setting(name)).cloned()).collect();
        Self { program, args: Vec::new(), env, folder: folder.into() }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn envs(mut self, env: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>) -> Self {
        self.env.extend(env.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Returns what it printed.
    pub fn run(self) -> Result<String> {
        let Self { program, args, env, folder } = self;
        let launch =
            Launch { program: program.clone().into(), args, env: env.into_iter().collect(), folder, sandbox: None };
        // On a thread of its own, as the caller's may belong to a runtime.
        let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(finish(&launch));
        let ended = thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|_| Err(io::ErrorKind::Other.into()));
        let tool = file_name(&program);
        match ended.at(&program)? {
            Some(Ok(output)) => Ok(output),
            Some(Err(complaint)) => Err(CodeError::Tool { tool, output: last_lines(&complaint) }),
            None => Err(CodeError::Timeout { tool, seconds: TIME_LIMIT.as_secs() }),
        }
    }
}

/// Its output if it succeeded, its complaint if it failed, and nothing if it ran out of time.
async fn finish(launch: &Launch) -> io::Result<Option<std::result::Result<String, String>>> {
    let (tree, Pipes { stdin, mut stdout, reports: Reports { mut stderr, .. } }) = launch.spawn()?;
    drop(stdin);
    let (mut output, mut complaint) = (Vec::new(), Vec::new());
    let read = async { tokio::try_join!(stdout.read_to_end(&mut output), stderr.read_to_end(&mut complaint)) };
    let read = tokio::time::timeout(TIME_LIMIT, read).await;
    let status = tree.end().await?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(read.ok().transpose()?.map(|_| if status.success() { Ok(text(&output)) } else { Err(text(&complaint)) }))
}

fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).map(visible).collect();
    lines.get(lines.len().saturating_sub(QUOTED_LINES)..).unwrap_or_default().join("\n  ")
}

/// Shown until it is dropped, and only if standard error is a terminal.
pub fn progress(message: String) -> ProgressBar {
    static BARS: std::sync::LazyLock<indicatif::MultiProgress> = std::sync::LazyLock::new(Default::default);
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let bar = ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    let bar = BARS.add(bar.with_finish(ProgressFinish::AndClear));
    bar.set_message(message);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// Copies an archive into an install, so that the lock need not say where it was. Returns its file name.
pub fn copy_archive(archive: &Path, folder: &Path) -> Result<String> {
    if archive.is_dir() {
        return Err(CodeError::Unclear(format!(
            "{} is a folder, which cannot be installed as a pinned package; \
             name an archive of it, or start its script with `node` or `python`",
            archive.display()
        )));
    }
    let (name, copies) = (file_name(archive), folder.join(LOCAL_ARCHIVES));
    fs::create_dir_all(&copies).and_then(|()| fs::copy(archive, copies.join(&name))).at(archive)?;
    Ok(name)
}

/// The file that a package spec names, if it names one.
pub fn local_path(spec: &str, launch: &Launch) -> Option<PathBuf> {
    if spec.starts_with("file://") {
        return url::Url::parse(spec).ok()?.to_file_path().ok();
    }
    let is_archive = [".tgz", ".tar.gz", ".whl", ".zip"].iter().any(|end| spec.ends_with(end)) && !spec.contains(':');
    let path = spec.strip_prefix("file:").or((spec.starts_with(['/', '.']) || is_archive).then_some(spec))?;
    Some(launch.folder.join(path))
}
