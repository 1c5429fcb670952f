//! JSON with comments and trailing commas.

use anyhow::{Context, Result};
use indexmap::IndexSet;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObjectProp, CstRootNode};
use serde_json::Value;

pub fn parse(text: &str, key: &str) -> Result<(Value, Vec<String>)> {
    let root = tree(text)?;
    let names: IndexSet<_> = entries(&root, key).iter().filter_map(CstObjectProp::decoded_name).collect();
    Ok((root.to_serde_value().unwrap_or_default(), names.into_iter().collect()))
}

pub fn remove(text: &str, key: &str, name: &str) -> Result<String> {
    let root = tree(text)?;
    named(&root, key, name).for_each(CstObjectProp::remove);
    Ok(root.to_string())
}

pub fn replace(text: &str, key: &str, old: &str, name: &str, entry: &Value) -> Result<String> {
    let root = tree(text)?;
    named(&root, key, old).next_back().context("the entry is gone")?.replace_with(name, input(entry));
    if name != old {
        named(&root, key, old).for_each(CstObjectProp::remove);
    }
    Ok(root.to_string())
}

pub fn put_back(text: &str, key: &str, name: &str, older: &str) -> Result<String> {
    let (root, older) = (tree(text)?, tree(older)?);
    let written = named(&older, key, name).next_back().and_then(|entry| entry.value());
    let servers = root.object_value_or_set().object_value_or_set(key);
    // A string's raw text is the one place where the tree takes JSON as it is written.
    let slot = servers.append(name, "".into()).value().and_then(|value| value.as_string_lit());
    let (slot, written) = slot.zip(written).context("the backup lacks an entry")?;
    slot.set_raw_value(written.to_string());
    Ok(root.to_string())
}

fn tree(text: &str) -> Result<CstRootNode> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    CstRootNode::parse(text, &options).context("it is not JSON")
}

fn entries(root: &CstRootNode, key: &str) -> Vec<CstObjectProp> {
    root.object_value().and_then(|root| root.object_value(key)).map(|it| it.properties()).unwrap_or_default()
}

/// A name may be there twice. Clients take the last.
fn named(root: &CstRootNode, key: &str, name: &str) -> impl DoubleEndedIterator<Item = CstObjectProp> {
    entries(root, key).into_iter().filter(move |entry| entry.decoded_name().as_deref() == Some(name))
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(pairs) => {
            let mut pairs: Vec<_> = pairs.iter().map(|(key, value)| (key.clone(), input(value))).collect();
            pairs.sort_by_key(|(key, _)| (key != "type", key != "command"));
            CstInputValue::Object(pairs)
        }
    }
}
