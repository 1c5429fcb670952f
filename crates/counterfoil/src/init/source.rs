//! A client's file: what can move out of it, and how it comes to point at the gateway.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::clients::Client;
use super::document::Document;
use super::entry::Entry;
use super::{Places, is_same_file, slug, text_file, unique};
use crate::config::Config;

/// A client's limits for one server. The gateway's entry gets the longest of each.
const TIMEOUTS: [&str; 4] = ["timeout", "tool_timeout_sec", "startup_timeout_sec", "startup_timeout_ms"];

pub struct Source {
    pub path: PathBuf,
    /// The client, as people know it.
    pub label: String,
    /// Who the client is to the rules and the log.
    pub agent: String,
    pub(super) client: Client,
    pub(super) document: Document,
    pub(super) project: Option<PathBuf>,
    /// The name of the gateway's entry, which may not be there yet.
    pub(super) gateway: String,
}

impl Source {
    pub(super) fn read(path: &Path, places: &Places, is_agent_taken: impl Fn(&str) -> bool) -> Result<Self> {
        let bytes = fs::read(path)?;
        let (client, project) = match Client::by_path(path, places) {
            Some(known) => known,
            None if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml")) => (Client::Codex, None),
            None => (Client::by_content(&Document::parse(bytes.clone(), Client::Other)?.settings), None),
        };
        let document = Document::parse(bytes, client)?;
        let [file, stem] = [path.file_name(), path.file_stem()].map(|it| it.unwrap_or_default().to_string_lossy());
        let (label, agent) = client.names().unwrap_or((&file, &stem));
        // A project's entry would hide the user's own if it had the same name.
        let folder = project.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy());
        let suffix = folder.as_ref().map(|name| format!("-{}", slug(name))).unwrap_or_default();
        let label = folder.map_or(label.into(), |folder| format!("{label} in {folder}"));

        let ours = document.entries().find(|(_, entry)| serves_our_config(entry, places));
        let (gateway, agent) = match ours {
            Some((name, entry)) => (name.clone(), option(entry, "--agent").unwrap_or("local").into()),
            None => (
                unique(&format!("counterfoil{suffix}"), |name| document.get(name).is_some()),
                unique(&(slug(agent) + &suffix), is_agent_taken),
            ),
        };
        Ok(Self { path: path.into(), label, agent, client, document, project, gateway })
    }

    pub fn has_gateway(&self) -> bool {
        self.document.get(&self.gateway).is_some()
    }

    /// Each server by name, or the reason why it must stay.
    pub(super) fn entries(&self, places: &Places) -> Vec<(String, Result<Entry, String>)> {
        let read = |name: &str, entry| {
            self.check_movable(name, entry, places)?;
            Entry::read(entry, self.client, &places.home, self.project.as_deref())
        };
        let own = self.document.entries().filter(|(name, _)| **name != self.gateway);
        let mut entries: Vec<_> = own.map(|(name, entry)| (name.clone(), read(name, entry))).collect();
        for (folder, project) in self.projects() {
            let names = project.get("mcpServers").and_then(Value::as_object).into_iter().flat_map(|it| it.keys());
            let reason = format!("it is only for the project {}", places.short(Path::new(folder)));
            entries.extend(names.map(|name| (name.clone(), Err(reason.clone()))));
        }
        entries
    }

    /// Claude Code keeps settings for each project in the user's file.
    fn projects(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.document.settings.get("projects").and_then(Value::as_object).into_iter().flatten()
    }

    /// Looks at what the client says of a server outside its entry.
    fn check_movable(&self, name: &str, entry: &Value, places: &Places) -> Result<(), String> {
        let has = |list: Option<&Value>, name: &str| Some(list?.as_array()?.contains(&name.into()));
        let [allowed, excluded] = ["/mcp/allowed", "/mcp/excluded"].map(|it| self.document.settings.pointer(it));
        let is_off_in = |(_, project): &(_, &Value)| has(project.get("disabledMcpServers"), name) == Some(true);
        Err(if is_gateway(entry, places) {
            "it already runs through Counterfoil".into()
        } else if has(allowed, name) == Some(false) || has(excluded, name) == Some(true) {
            "it is turned off".into()
        } else if has(allowed, &self.gateway) == Some(false) {
            format!("the client would not start the gateway; add \"{}\" to `mcp.allowed`", self.gateway)
        } else if let Some((folder, _)) = self.projects().find(is_off_in) {
            format!("it is turned off in the project {}", places.short(Path::new(folder)))
        } else if let Some(file) = self.restricted_by(name, places) {
            format!("{} restricts its tools by name, and the gateway renames them", places.short(&file))
        } else if !text_file::can_replace(&self.path) {
            "the client's file is in a folder that you cannot write".into()
        } else {
            return Ok(());
        })
    }

    /// The settings file in which Claude Code denies one of the server's tools, or asks before it.
    fn restricted_by(&self, name: &str, places: &Places) -> Option<PathBuf> {
        let user = env::var_os("CLAUDE_CONFIG_DIR").map_or(places.home.join(".claude"), PathBuf::from);
        let folders = [user].into_iter().chain(self.project.iter().map(|project| project.join(".claude")));
        let mut files = folders.flat_map(|folder| ["settings.json", "settings.local.json"].map(|it| folder.join(it)));
        let restricts = |file: &PathBuf| {
            let settings = Document::parse(fs::read(file).ok()?, Client::Other).ok()?.settings;
            let lists = ["/permissions/deny", "/permissions/ask"].map(|list| settings.pointer(list)?.as_array());
            let mut rules =
                lists.into_iter().flatten().flatten().filter_map(|rule| rule.as_str()?.strip_prefix("mcp__"));
            Some(rules.any(|rule| rule.split("__").next() == Some(name)))
        };
        files.find(|file| self.client == Client::ClaudeCode && restricts(file) == Some(true))
    }

    /// `current` with the gateway in place of these entries. It is the file as it is now, as a client may be running.
    pub(super) fn switched(
        &self,
        mut current: Document,
        moved: &[&str],
        mut variables: BTreeMap<String, String>,
        places: &Places,
    ) -> Result<Document> {
        let is_same = |name: &&str| current.get(name) == self.document.get(name);
        ensure!(
            moved.iter().chain([&&*self.gateway]).all(is_same),
            "it changed meanwhile; run `counterfoil init` again"
        );
        let fresh = json!({
            "command": places.executable,
            "args": ["serve", "--config", places.config, "--agent", self.agent],
        });
        let mut entry = current.get(&self.gateway).unwrap_or(&fresh).as_object().cloned().unwrap_or_default();
        let old: Vec<_> = moved.iter().filter_map(|name| current.get(name)).collect();
        if matches!(self.client, Client::ClaudeCode | Client::VsCode) {
            entry.insert("type".into(), "stdio".into());
        }
        // Some versions of Zed need this, and the files that they wrote have it.
        if self.client == Client::Zed && old.iter().any(|old| old.get("source").is_some()) {
            entry.insert("source".into(), "custom".into());
        }
        for key in TIMEOUTS {
            let limits = old.iter().filter_map(|old| old.get(key)).chain(entry.get(key)).filter(|it| it.is_number());
            let longest = limits.max_by_key(|limit| limit.as_f64().map(|it| it as u64)).cloned();
            entry.extend(longest.map(|longest| (key.into(), longest)));
        }
        if self.client == Client::Codex && !variables.is_empty() {
            let mut names = entry.get("env_vars").and_then(Value::as_array).cloned().unwrap_or_default();
            variables.retain(|name, _| !names.contains(&name.as_str().into()));
            names.extend(std::mem::take(&mut variables).into_keys().map(Value::from));
            entry.insert("env_vars".into(), names.into());
        }
        // A client need not pass on either variable.
        if ["COUNTERFOIL_HOME", "XDG_STATE_HOME"].iter().any(|name| env::var_os(name).is_some_and(|it| !it.is_empty()))
        {
            variables.insert("COUNTERFOIL_HOME".into(), places.state.to_string_lossy().into());
        }
        let mut env: serde_json::Map<_, _> = variables.into_iter().map(|(name, value)| (name, value.into())).collect();
        env.extend(entry.get("env").and_then(Value::as_object).cloned().unwrap_or_default());
        entry.extend((!env.is_empty()).then(|| ("env".into(), env.into())));

        let entry = Value::from(entry);
        match (current.get(&self.gateway), moved.first()) {
            (Some(old), _) if *old != entry => current.replace(&self.gateway, &self.gateway, &entry)?,
            (None, Some(first)) => current.replace(first, &self.gateway, &entry)?,
            _ => {}
        }
        moved.iter().try_for_each(|name| current.remove(name))?;
        Ok(current)
    }
}

fn args(entry: &Value) -> impl Iterator<Item = &str> {
    entry.get("args").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

fn option<'a>(entry: &'a Value, flag: &str) -> Option<&'a str> {
    let joined = || args(entry).find_map(|arg| arg.strip_prefix(flag)?.strip_prefix('='));
    args(entry).skip_while(|arg| *arg != flag).nth(1).or_else(joined)
}

fn is_gateway(entry: &Value, places: &Places) -> bool {
    let command = entry.get("command").and_then(Value::as_str).map(Path::new);
    command.is_some_and(|command| command.ends_with("counterfoil") || command == places.executable)
}

fn serves_our_config(entry: &Value, places: &Places) -> bool {
    let named = option(entry, "--config").or(entry.pointer("/env/COUNTERFOIL_CONFIG").and_then(Value::as_str));
    let config = named.map(PathBuf::from).or_else(Config::default_path);
    let is_off = entry.get("disabled") == Some(&true.into()) || entry.get("enabled") == Some(&false.into());
    let is_ours = config.is_some_and(|config| is_same_file(&config, &places.config));
    is_gateway(entry, places) && is_ours && !is_off && !args(entry).any(|arg| arg == "--")
}
