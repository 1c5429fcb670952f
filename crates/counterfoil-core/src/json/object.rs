//! A JSON object whose members can be changed while the others stay as written.

use std::borrow::Cow;
use std::collections::HashSet;

use compact_str::CompactString;

use super::{Json, scan};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    /// Each key is as it is written, with its quotes. Most are short enough to need no allocation.
    members: Vec<(CompactString, Json)>,
}

impl Object {
    pub(super) fn from_members(members: Vec<(CompactString, Json)>) -> Self {
        Self { members }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Cow<'_, str>, &Json)> {
        self.members.iter().map(|(key, value)| (scan::key_name(key), value))
    }

    /// Of keys that repeat, the last counts, as in JavaScript and Python.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.members.iter().rfind(|(name, _)| is_named(name, key)).map(|(_, value)| value)
    }

    pub fn str(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    /// The object under this key, or an empty one.
    pub fn object(&self, key: &str) -> Object {
        self.get(key).and_then(Json::as_object).unwrap_or_default()
    }

    pub fn set(&mut self, key: &str, value: impl Into<Json>) {
        let (value, mut found) = (value.into(), false);
        for (_, old) in self.members.iter_mut().filter(|(name, _)| is_named(name, key)) {
            (*old, found) = (value.clone(), true);
        }
        if !found {
            self.members.push((quoted(key), value));
        }
    }

    pub fn set_default(&mut self, key: &str, value: impl Into<Json>) {
        if self.get(key).is_none() {
            self.members.push((quoted(key), value.into()));
        }
    }

    pub fn with(mut self, key: &str, value: impl Into<Json>) -> Self {
        self.set(key, value);
        self
    }

    pub fn with_some(self, key: &str, value: Option<impl Into<Json>>) -> Self {
        value.into_iter().fold(self, |object, value| object.with(key, value))
    }

    /// The other's members replace ours.
    pub fn merged(mut self, other: &Self) -> Self {
        if other.is_empty() {
            return self;
        }
        let replaced: HashSet<_> = other.iter().map(|(key, _)| key).collect();
        self.members.retain(|(key, _)| !replaced.contains(&scan::key_name(key)));
        self.members.extend(other.members.iter().cloned());
        self
    }

    /// The elements of the array under this key, or none.
    pub fn without_nulls(&self) -> Self {
        self.iter().filter(|(_, value)| **value != Json::NULL).map(|(key, value)| (key, value.clone())).collect()
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = Json> {
        self.get(key).and_then(Json::as_array).into_iter().flatten()
    }

    pub fn remove(&mut self, key: &str) -> Option<Json> {
        self.members.extract_if(.., |(name, _)| is_named(name, key)).last().map(|(_, value)| value)
    }

    /// Changes the object under this key. It is made if missing, and dropped if the change empties it.
    pub fn edit<T>(&mut self, key: &str, change: impl FnOnce(&mut Object) -> T) -> T {
        let mut inner = self.object(key);
        let was_empty = inner.is_empty();
        let outcome = change(&mut inner);
        if !inner.is_empty() {
            self.set(key, inner);
        } else if !was_empty {
            self.remove(key);
        }
        outcome
    }

    pub fn encoded_len(&self) -> usize {
        1 + self.members.iter().map(|(key, value)| key.len() + value.text().len() + 2).sum::<usize>().max(1)
    }

    pub fn write(&self, out: &mut String) {
        out.push('{');
        for (index, (key, value)) in self.members.iter().enumerate() {
            out.extend([if index == 0 { "" } else { "," }, key, ":", value.text()]);
        }
        out.push('}');
    }

    pub fn to_json(&self) -> Json {
        // With no room to spare, it becomes `Bytes` without a second allocation.
        let mut text = String::with_capacity(self.encoded_len());
        self.write(&mut text);
        Json(text.into())
    }
}

fn quoted(name: &str) -> CompactString {
    match name.bytes().all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
        true => ["\"", name, "\""].into_iter().collect(),
        false => Json::of(name).text().into(),
    }
}

fn is_named(key: &str, name: &str) -> bool {
    // Escapes only ever make a key longer than its name.
    key.len() >= name.len() + 2 && scan::key_name(key) == name
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        object.to_json()
    }
}

impl<K: AsRef<str>> FromIterator<(K, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (K, Json)>>(members: I) -> Self {
        Self { members: members.into_iter().map(|(key, value)| (quoted(key.as_ref()), value)).collect() }
    }
}
