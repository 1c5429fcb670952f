//! A client's file, edited so that every byte outside the entries that change stays as it was.

mod json;
mod toml;

use anyhow::{Result, ensure};
use serde_json::{Map, Value};

use super::clients::Client;
use super::text_file;
use crate::files;

#[derive(Clone)]
pub struct Document {
    original: Vec<u8>,
    text: String,
    client: Client,
    /// All that the file says.
    pub settings: Value,
    /// The names of its servers, in the file's order.
    names: Vec<String>,
}

impl Document {
    /// An error gives a place in the file but none of its text, which may hold secrets.
    pub fn parse(bytes: Vec<u8>, client: Client) -> Result<Self> {
        let text = files::decode(&bytes)?;
        let mut document = Self { original: bytes, text: String::new(), client, settings: Value::Null, names: vec![] };
        document.load(text)?;
        Ok(document)
    }

    pub fn bytes(&self) -> Vec<u8> {
        text_file::encode_like(&self.original, &self.text)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.settings.get(self.client.key())?.get(name)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.names.iter().filter_map(|name| Some((name, self.get(name).filter(|entry| !entry.is_null())?)))
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        let remove = if self.is_toml() { toml::remove } else { json::remove };
        self.accept(remove(&self.text, self.client.key(), name)?, &[(name, None)])
    }

    /// Writes an entry instead of `old`, which may have the same name.
    pub fn replace(&mut self, old: &str, name: &str, entry: &Value) -> Result<()> {
        let replace = if self.is_toml() { toml::replace } else { json::replace };
        self.accept(replace(&self.text, self.client.key(), old, name, entry)?, &[(old, None), (name, Some(entry))])
    }

    /// Adds an entry as it is written in an older version of the file.
    pub fn put_back(&mut self, name: &str, older: &Self) -> Result<()> {
        let put_back = if self.is_toml() { toml::put_back } else { json::put_back };
        self.accept(put_back(&self.text, self.client.key(), name, &older.text)?, &[(name, older.get(name))])
    }

    fn is_toml(&self) -> bool {
        self.client == Client::Codex
    }

    fn load(&mut self, text: String) -> Result<()> {
        let parse = if self.is_toml() { toml::parse } else { json::parse };
        (self.settings, self.names) = parse(&text, self.client.key())?;
        self.text = text;
        Ok(())
    }

    /// Takes an edit only if, read again, it has made these changes and no other.
    fn accept(&mut self, text: String, changes: &[(&str, Option<&Value>)]) -> Result<()> {
        let (others, mut servers) = self.split();
        for (name, entry) in changes {
            servers.remove(*name);
            servers.extend(entry.map(|entry| (String::from(*name), entry.clone())));
        }
        let mut edited = self.clone();
        let is_right = edited.load(text).is_ok() && edited.split() == (others, servers);
        ensure!(is_right, "`{}` is laid out in a way that cannot be edited safely", self.client.key());
        *self = edited;
        Ok(())
    }

    /// Its other settings, and its servers.
    fn split(&self) -> (Map<String, Value>, Map<String, Value>) {
        let mut settings = self.settings.as_object().cloned().unwrap_or_default();
        let servers = settings.remove(self.client.key()).and_then(|it| it.as_object().cloned());
        (settings, servers.unwrap_or_default())
    }
}
