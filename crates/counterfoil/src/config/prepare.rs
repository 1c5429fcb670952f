//! Rewrites the parsed file before it is typed, keeping each value's place for errors.

use std::borrow::Cow;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::Problem;

pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn prepare(root: &mut DeTable, variables: Lookup) -> Result<(), Problem> {
    lower_case(root, "default");
    if let Some(DeValue::Array(rules)) = root.get_mut("rules").map(Spanned::get_mut) {
        for rule in rules.iter_mut() {
            let DeValue::Table(rule) = rule.get_mut() else { continue };
            lower_case(rule, "decision");
            if let Some(DeValue::Table(args)) = rule.get_mut("args").map(Spanned::get_mut) {
                *args = flatten(std::mem::take(args))?;
            }
        }
    }
    root.iter_mut().try_for_each(|(_, value)| expand_all(value, variables))
}

fn lower_case(table: &mut DeTable, key: &str) {
    if let Some(DeValue::String(text)) = table.get_mut(key).map(Spanned::get_mut) {
        *text = text.to_lowercase().into();
    }
}

/// TOML reads an unquoted `options.path` as a table in a table; to a rule it is one dotted name.
fn flatten(args: DeTable) -> Result<DeTable, Problem> {
    let mut flat = DeTable::new();
    let mut pending: Vec<_> = args.into_iter().rev().collect();
    while let Some((name, mut value)) = pending.pop() {
        if let DeValue::Table(table) = value.get_mut() {
            let is_nested = |(key, value): &(Spanned<Cow<str>>, Spanned<DeValue>)| {
                value.get_ref().is_table() && key.get_ref() != "equals"
            };
            let (nested, checks): (Vec<_>, Vec<_>) = std::mem::take(table).into_iter().partition(is_nested);
            let has_constraint = nested.is_empty() || !checks.is_empty();
            *table = checks.into_iter().collect();
            let dotted = |key: Spanned<Cow<str>>| Spanned::new(key.span(), format!("{name}.{key}").into());
            pending.extend(nested.into_iter().rev().map(|(key, value)| (dotted(key), value)));
            if !has_constraint {
                continue;
            }
        }
        if flat.insert(name.clone(), value).is_some() {
            return Err(Problem::at(name.span(), format!("the argument `{name}` is constrained twice")));
        }
    }
    Ok(flat)
}

fn expand_all(value: &mut Spanned<DeValue>, variables: Lookup) -> Result<(), Problem> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(text) => *text = expand(text, variables).map_err(|cause| Problem::at(span, cause))?.into(),
        DeValue::Array(values) => values.iter_mut().try_for_each(|value| expand_all(value, variables))?,
        DeValue::Table(table) => {
            // In a regex `$`, `{` and `~` mean themselves.
            let is_regex = |key: &str, value: &DeValue| key == "regex" && value.is_str();
            let mut others = table.iter_mut().filter(|(key, value)| !is_regex(key.get_ref(), value.get_ref()));
            // An empty variable would turn "${DIR}/" into the root folder.
            let filled = |name: &str| variables(name).filter(|value| !value.is_empty());
            let is_folder = |key: &str| matches!(key, "under" | "roots" | "read" | "write");
            others.try_for_each(|(key, value)| {
                expand_all(value, if is_folder(key.get_ref()) { &filled } else { variables })
            })?;
        }
        _ => {}
    }
    Ok(())
}

/// A bare `$VAR` is left alone, for the shell scripts and passwords that hold one. `$${` is a literal `${`.
fn expand(text: &str, variables: Lookup) -> Result<String, String> {
    let unset = |name: &str| format!("the variable {name} is not set; set it, or give a default: ${{{name}:-default}}");
    let (mut expanded, mut rest) = match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            (variables("HOME").ok_or_else(|| unset("HOME"))?, rest)
        }
        _ => (String::new(), text),
    };
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or("`${` is not closed; write `$${` for a literal one")?;
        let value = match inside.split_once(":-") {
            None => variables(inside).ok_or_else(|| unset(inside))?,
            Some((name, default)) => match variables(name).filter(|value| !value.is_empty()) {
                Some(value) => value,
                None => expand(default, variables)?,
            },
        };
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}
