//! What a server had from its client's environment and the user's home folder, and must now be given.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::{env, io};

use super::profiles::{self, Profile};
use super::recipe::{Local, Value};
use super::variables::Text;
use super::{Confinement, Places, git, text_file};

/// On every client's PATH.
const ALWAYS_SEARCHED: [&str; 2] = ["/usr/bin", "/bin"];
const FOR_THE_NETWORK: [&str; 9] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "REQUESTS_CA_BUNDLE",
];
/// These lead to sockets, which only an unconfined server can reach.
const FOR_THE_SESSION: [&str; 8] = [
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "KUBECONFIG",
    "SSH_AUTH_SOCK",
    "XDG_RUNTIME_DIR",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
];

/// A file that a server kept in its own package, and the place that it gets instead.
pub struct DataFile {
    pub old: Option<PathBuf>,
    pub new: PathBuf,
}

/// Whether this module could have added the variable.
pub fn may_add(local: &Local, name: &str) -> bool {
    let is_in = |profile: &Profile| {
        profile.git && git::may_set(name) || profile.data.as_ref().is_some_and(|data| data.variable == name)
    };
    name == "PATH"
        || FOR_THE_NETWORK.into_iter().chain(FOR_THE_SESSION).chain(handed_to_container(local)).any(|it| it == name)
        || profiles::recognise(local).0.is_some_and(is_in)
}

/// Adds to the server's variables, and returns the names of those that come from the gateway's own.
pub fn complete(local: &mut Local, confinement: &Confinement, places: &Places) -> Vec<String> {
    let wanted: Vec<_> = match confinement {
        Confinement::Sandbox(grants) => FOR_THE_NETWORK.into_iter().filter(|_| grants.network.is_some()).collect(),
        _ => FOR_THE_NETWORK.into_iter().chain(FOR_THE_SESSION).collect(),
    };
    let wanted = wanted.into_iter().filter(|name| env::var_os(name).is_some()).chain(handed_to_container(local));
    let inherited: Vec<_> = wanted.filter(|name| !local.env.contains_key(*name)).map(String::from).collect();
    let mut added: Vec<_> = inherited.iter().map(|name| (name.clone(), Text::variable("", name))).collect();
    added.extend(search_path(&local.command).map(|path| ("PATH".into(), path)));
    if let (Some(Profile { git: true, .. }), Confinement::Sandbox(grants)) = (profiles::recognise(local).0, confinement)
    {
        let variables = grants.write.first().into_iter().flat_map(|repository| git::variables(repository, places));
        added.extend(variables.map(|(name, value)| (name.into(), Text::literal(&value))));
    }
    for (name, text) in added {
        local.env.entry(name).or_insert(Value::plain(text));
    }
    inherited
}

/// `docker run -e NAME` takes the value from its own environment.
fn handed_to_container(local: &Local) -> impl Iterator<Item = &str> {
    let words = local.args.iter().map(|arg| arg.text.now.as_str());
    let pairs = words.clone().zip(words.skip(1)).filter(|_| matches!(local.program(), "docker" | "podman" | "nerdctl"));
    pairs.filter(|(flag, name)| matches!(*flag, "-e" | "--env") && !name.contains('=')).map(|(_, name)| name)
}

/// A desktop client's PATH is short, so the folders of the command and of its `#!/usr/bin/env` interpreter go first.
fn search_path(command: &Path) -> Option<Text> {
    let mut first_line = String::new();
    let _ = BufReader::new(File::open(command).ok()?.take(256)).read_line(&mut first_line);
    let name =
        first_line.strip_prefix("#!/usr/bin/env ").and_then(|rest| rest.split_whitespace().find(|it| *it != "-S"));
    let interpreter = name.and_then(|name| which::which(command.with_file_name(name)).or(which::which(name)).ok());
    let mut folders: Vec<_> =
        interpreter.as_deref().into_iter().chain([command]).filter_map(|it| it.parent()?.to_str()).collect();
    folders.dedup();
    folders.retain(|folder| !ALWAYS_SEARCHED.contains(folder));
    let mut path = Text::literal(&format!("{}:", folders.join(":")));
    path.written += &format!("${{PATH:-{}}}", ALWAYS_SEARCHED.join(":"));
    (!folders.is_empty()).then_some(path)
}

impl DataFile {
    /// Points the server at a file outside its package, if it needs one and names none.
    pub fn assign(local: &mut Local, server: &str, places: &Places) -> Result<Option<Self>, String> {
        let (Some(Profile { data: Some(data), npm: Some(npm), .. }), code) = profiles::recognise(local) else {
            return Ok(None);
        };
        match local.env.get(&data.variable) {
            Some(file) if file.text.now.starts_with('/') => return Ok(None),
            Some(_) => {
                return Err(format!("it keeps data in its own package; make {} an absolute path", data.variable));
            }
            None => {}
        }
        let packages: Vec<_> = if local.program() == "npx" {
            let installs = fs::read_dir(places.home.join(".npm/_npx")).into_iter().flatten().flatten();
            installs.map(|install| install.path().join("node_modules").join(npm)).collect()
        } else {
            let script = code.and_then(|index| local.path_of(&local.args.get(index)?.text.now));
            let script = script.unwrap_or(local.command.clone()).canonicalize().unwrap_or_default();
            script.ancestors().filter(|folder| profiles::is_package(folder, npm)).map(PathBuf::from).collect()
        };
        let files = packages.into_iter().map(|package| package.join(&data.file));
        let old = files.filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file))).max();
        let new = places.data.join(server).join(data.file.file_name().unwrap_or_default());
        local.env.insert(data.variable.clone(), Value::plain(Text::literal(&new.to_string_lossy())));
        Ok(Some(Self { old: old.map(|(_, file)| file), new }))
    }

    pub fn prepare(&self) -> io::Result<()> {
        match &self.old {
            Some(old) if !self.new.exists() => text_file::replace(&self.new, &fs::read(old)?),
            _ => text_file::make_folder(self.new.parent().unwrap_or(&self.new)),
        }
    }
}
