//! The config as it will be: the user's own text, with servers and rules added at the end.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Key};

use super::recipe::{Recipe, Value, Values};
use super::variables::Text;
use super::{Confinement, Places, Server, slug, text_file, unique};
use crate::config::Config;
use crate::files;

const WIDTH: usize = 100;
const HEADER: &str = "\
# Counterfoil's servers and rules. A saved change applies at once.
# The order of rules does not matter: deny beats ask, ask beats allow, and a call that matches none waits for you.
";

#[derive(Clone)]
pub struct Draft {
    /// The servers that the file had.
    pub servers: Vec<Existing>,
    original: Option<Vec<u8>>,
    text: String,
}

#[derive(Clone)]
pub struct Existing {
    pub name: String,
    pub prefix: String,
    pub recipe: Option<Recipe>,
}

/// A rule that `init` writes, and finds again by its name.
pub struct Rule<'a> {
    pub name: String,
    pub comment: &'a str,
    /// All of them, if empty.
    pub agents: &'a [String],
    pub decision: &'a str,
}

impl Draft {
    pub fn open(places: &Places) -> Result<Self> {
        let unreadable = || format!("cannot read {}", places.config.display());
        let original = text_file::read_if_there(&places.config).with_context(unreadable)?;
        let text = original.as_deref().map_or(Ok(HEADER.into()), files::decode).with_context(unreadable)?;
        let config = Config::parse(&text, &places.config)?;
        let tables = toml::from_str::<toml::Table>(&text)?.remove("servers");
        let servers = config.servers.into_iter().map(|server| Existing {
            recipe: tables.as_ref().and_then(|it| Recipe::from_config(it.get(&server.upstream.name)?, places)),
            prefix: server.naming.prefix().into(),
            name: server.upstream.name,
        });
        let mut draft = Self { servers: servers.collect(), original, text };
        draft.edit(open_for_additions)?;
        Ok(draft)
    }

    /// Whether a new server of this name would clash with an old one or with the built-in tools.
    pub fn uses(&self, name: &str) -> bool {
        let clashes = |old: &Existing| old.name == name || old.prefix.split("__").next() == Some(name);
        matches!(name, "context" | "handoff") || self.servers.iter().any(clashes)
    }

    pub fn prefix_of<'a>(&'a self, server: &'a str) -> &'a str {
        self.servers.iter().find(|it| it.name == server).map_or(server, |it| &it.prefix)
    }

    pub fn config(&self, places: &Places) -> Result<Config> {
        Ok(Config::parse(&self.text, &places.config)?)
    }

    pub fn save(&self, places: &Places) -> Result<()> {
        self.config(places)?;
        let is_unchanged = text_file::read_if_there(&places.config)? == self.original;
        ensure!(is_unchanged, "{} changed meanwhile; run `counterfoil init` again", places.config.display());
        let original = self.original.as_deref().unwrap_or_default();
        let bytes = text_file::encode_like(original, &text_file::end_lines_like(&files::decode(original)?, &self.text));
        if bytes == original {
            return Ok(());
        }
        text_file::replace(&places.config, &bytes).with_context(|| format!("cannot write {}", places.config.display()))
    }

    /// Adds the server's table. Returns the files in `folder` that it names, each with the secret that it is to hold.
    pub fn add_server(&mut self, server: &Server, folder: &Path) -> Vec<(PathBuf, String)> {
        let mut table = Table { text: format!("[servers.{}]\n", Key::new(&server.name)), folder, secrets: Vec::new() };
        match &server.recipe {
            Recipe::Local(local) => {
                table.line("command", path(&local.command));
                let args: Array = local.args.iter().map(|arg| table.value("argument", arg)).collect();
                if !args.is_empty() {
                    table.line("args", wrapped(args));
                }
                local.cwd.iter().for_each(|cwd| table.line("cwd", path(cwd)));
                table.dotted("env", &local.env);
            }
            Recipe::Remote { url, headers } => {
                let url = table.value("url", url);
                table.line("url", url);
                table.dotted("headers", headers);
            }
        }
        match &server.confinement {
            Some(Confinement::Sandbox(grants)) => {
                let paths = |paths: &[PathBuf]| wrapped(paths.iter().map(|it| path(it)).collect());
                table.line("sandbox.read", paths(&grants.read));
                table.line("sandbox.write", paths(&grants.write));
                let network =
                    grants.network.as_ref().map(|why| format!("true  # {why}; a list of \"host:port\" narrows it"));
                table.line("sandbox.network", network.as_deref().unwrap_or("[]"));
            }
            Some(Confinement::Unconfined(why)) => {
                table.line("sandbox", format_args!("false  # {}", why.replace('\n', " ")))
            }
            None => {}
        }
        if server.sampling {
            table.line("sampling", "true  # it may ask the client's model");
        }
        if !server.read_only().is_empty() {
            table.line("read_only", wrapped(server.read_only().iter().collect()));
        }
        self.append(&table.text);
        table.secrets
    }

    /// Adds globs to a rule's lists, and the rule itself if it is not there.
    pub fn extend_rule(&mut self, rule: &Rule, lists: &[(&str, &[String])]) -> Result<()> {
        let lists = || lists.iter().copied().filter(|(_, globs)| !globs.is_empty());
        if lists().next().is_none() {
            return Ok(());
        }
        if find_rule(&mut self.text.parse()?, &rule.name).is_none() {
            let mut text = format!("# {}\n[[rules]]\nname = {}\n", rule.comment, toml_edit::Value::from(&rule.name));
            for (key, globs) in
                [("agents", rule.agents)].into_iter().chain(lists()).filter(|(_, globs)| !globs.is_empty())
            {
                text += &format!("{key} = {}\n", wrapped(globs.iter().collect()));
            }
            self.append(&format!("{text}decision = \"{}\"\n", rule.decision));
        }
        self.edit(|document| {
            let Some(table) = find_rule(document, &rule.name) else { return };
            for (key, globs) in lists() {
                let Some(list) = table.entry(key).or_insert(Array::new().into()).as_array_mut() else { continue };
                let is_new = |glob: &&String| list.iter().all(|old| old.as_str() != Some(glob));
                globs.iter().filter(is_new).collect::<Vec<_>>().into_iter().for_each(|glob| list.push(glob));
            }
        })
    }

    /// Takes a glob out of a rule. An empty list stays, since a rule with no list would be about everything.
    pub fn trim_rule(&mut self, name: &str, glob: &str) -> Result<()> {
        self.edit(|document| {
            let lists = find_rule(document, name).into_iter().flat_map(|table| table.iter_mut());
            for list in lists.filter_map(|(_, item)| item.as_array_mut()) {
                list.retain(|old| old.as_str() != Some(glob));
            }
        })
    }

    fn append(&mut self, table: &str) {
        let gap = if self.text.ends_with('\n') { "\n" } else { "\n\n" };
        self.text.extend([gap, table]);
    }

    fn edit(&mut self, edit: impl FnOnce(&mut DocumentMut)) -> Result<()> {
        let mut document: DocumentMut = self.text.parse()?;
        let before = document.to_string();
        edit(&mut document);
        let after = document.to_string();
        if after != before {
            self.text = after;
        }
        Ok(())
    }
}

/// A `[servers.NAME]` table in the making.
struct Table<'a> {
    text: String,
    folder: &'a Path,
    secrets: Vec<(PathBuf, String)>,
}

impl Table<'_> {
    fn line(&mut self, key: &str, value: impl std::fmt::Display) {
        self.text += &format!("{key} = {value}\n");
    }

    fn dotted(&mut self, key: &str, values: &Values) {
        for (name, value) in values {
            let value = self.value(name, value);
            self.line(&format!("{key}.{}", Key::new(name)), value);
        }
    }

    fn value(&mut self, name: &str, value: &Value) -> toml_edit::Value {
        if !value.is_secret {
            return value.text.written.as_str().into();
        }
        // Another config may share the state folder, and have a server of the same name.
        let holds_another = |file: &Path| std::fs::read(file).is_ok_and(|held| held != value.text.now.as_bytes());
        let is_taken = |file: PathBuf| holds_another(&file) || self.secrets.iter().any(|(other, _)| *other == file);
        let file = self.folder.join(unique(&slug(name), |name| is_taken(self.folder.join(name))));
        let reference = InlineTable::from_iter([("file", path(&file))]);
        self.secrets.push((file, value.text.now.clone()));
        reference.into()
    }
}

fn path(path: &Path) -> toml_edit::Value {
    Text::literal(&path.to_string_lossy()).written.into()
}

/// One line if that fits, else an element to a line.
fn wrapped(mut list: Array) -> Array {
    if list.to_string().len() > WIDTH {
        list.iter_mut().for_each(|value| value.decor_mut().set_prefix("\n    "));
        list.set_trailing("\n");
        list.set_trailing_comma(true);
    }
    list
}

fn find_rule<'a>(document: &'a mut DocumentMut, name: &str) -> Option<&'a mut toml_edit::Table> {
    let mut rules = document.as_table_mut().get_mut("rules")?.as_array_of_tables_mut()?.iter_mut();
    rules.find(|rule| rule.get("name").and_then(Item::as_str) == Some(name))
}

/// TOML lets nothing be added later to `servers = {…}` or `rules = […]`.
fn open_for_additions(document: &mut DocumentMut) {
    for name in ["servers", "rules"] {
        if !document.get(name).is_some_and(Item::is_value) {
            continue;
        }
        let Some((key, item)) = document.remove_entry(name) else { continue };
        let mut item = match item.into_table() {
            Ok(table) => Item::Table(table),
            Err(list) => list.into_array_of_tables().map(Item::from).unwrap_or_default(),
        };
        let first = match &mut item {
            Item::ArrayOfTables(tables) => tables.get_mut(0),
            other => other.as_table_mut(),
        };
        if let (Some(table), Some(comments)) = (first, key.leaf_decor().prefix()) {
            table.decor_mut().set_prefix(comments.clone());
        }
        document.insert(name, item);
    }
}
