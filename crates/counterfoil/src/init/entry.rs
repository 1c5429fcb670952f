//! One server's entry in a client's file. Clients use few keys, and none in two senses, so one reader does for all.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::clients::Client;
use super::profiles;
use super::recipe::{Local, Recipe, Value, Values};
use super::variables::{Text, Translator};

/// Settings that the gateway cannot stand in for, and what an entry that has one does.
const NOT_CARRIED: [(&[&str], &str); 7] = [
    (&["envFile"], "reads its variables from a file"),
    (&["oauth", "auth", "scopes", "oauth_resource", "authProviderType"], "signs in through the client"),
    (&["headersHelper"], "gets its headers from a command"),
    (&["sandboxEnabled"], "runs in the client's own sandbox"),
    (&["remote", "experimental_environment"], "may run on another machine"),
    (&["dev"], "is restarted by the client as you edit it"),
    (&["default_tools_approval_mode"], "has approval settings in the client"),
];

pub struct Entry {
    pub recipe: Recipe,
    pub filter: Filter,
    /// The variables that the client must now hand to the gateway, each in the client's own spelling.
    pub variables: BTreeMap<String, String>,
}

/// The tools that the client was told to use or to leave out.
#[derive(Default)]
pub struct Filter {
    only: Option<Vec<String>>,
    never: Vec<String>,
}

impl Filter {
    pub fn hides(&self, tool: &String) -> bool {
        self.never.contains(tool) || self.only.as_ref().is_some_and(|only| !only.contains(tool))
    }
}

impl Entry {
    /// Fails with the reason why the entry must stay where it is.
    pub fn read(entry: &Json, client: Client, home: &Path, project: Option<&Path>) -> Result<Self, String> {
        if entry.get("disabled") == Some(&true.into()) || entry.get("enabled") == Some(&false.into()) {
            return Err("it is turned off".into());
        }
        for (keys, effect) in NOT_CARRIED {
            if let Some(key) = keys.iter().find(|key| field(entry, &[key]).is_some_and(|value| value != false)) {
                return Err(format!("it {effect} (`{key}`)"));
            }
        }
        let mut reader = Translator { syntax: client.syntax(), home, project, used: BTreeMap::new() };
        let recipe = match (field(entry, &["command"]), field(entry, &["httpUrl", "serverUrl", "url"])) {
            // Zed once nested these.
            (Some(nested @ Json::Object(_)), _) => Recipe::Local(local(nested, &mut reader)?),
            (Some(_), _) => Recipe::Local(local(entry, &mut reader)?),
            (None, Some(url)) => remote(entry, url, &mut reader)?,
            (None, None) if client == Client::Zed => return Err("a Zed extension runs it".into()),
            (None, None) => return Err("it has neither a command nor a URL".into()),
        };
        let tools = |keys| field(entry, keys).map(|_| list(entry, keys)?.map(scalar).collect()).transpose();
        let only = tools(&["enabled_tools", "includeTools"])?;
        let never = tools(&["disabled_tools", "excludeTools", "disabledTools"])?.unwrap_or_default();
        Ok(Self { recipe, filter: Filter { only, never }, variables: reader.used })
    }
}

fn local(entry: &Json, reader: &mut Translator) -> Result<Local, String> {
    let mut env = values(entry, &["env"], reader)?;
    for variable in list(entry, &["env_vars"])? {
        let name = scalar(variable.get("name").unwrap_or(variable))?;
        env.entry(name.clone()).or_insert(passed_on("", &name, reader));
    }
    let project = reader.project;
    let place = |path: &str| match project {
        _ if path.starts_with('/') => Ok(PathBuf::from(path)),
        Some(project) => Ok(project.join(path).components().collect()),
        None => Err(format!("`{path}` is relative to wherever the client runs; make it an absolute path")),
    };
    let cwd = field(entry, &["cwd"]).map(|cwd| place(&reader.translate(&scalar(cwd)?)?.now)).transpose()?;

    let command = scalar(field(entry, &["command", "path"]).unwrap_or(&Json::Null))?;
    let mut words: Vec<_> = list(entry, &["args"])?.map(scalar).collect::<Result<_, _>>()?;
    // Some clients take a whole command line here.
    let is_line = words.is_empty() && command.contains(' ') && !Path::new(&reader.translate(&command)?.now).exists();
    words.splice(..0, is_line.then(|| shlex::split(&command)).flatten().unwrap_or(vec![command]));
    let (program, words) = words.split_first().ok_or("its command is empty")?;
    let program = reader.translate(program)?.now;
    if program.contains('=') {
        return Err("its command starts with a variable; move that to `env`".into());
    }
    let (mut args, mut flag) = (Vec::new(), "");
    for word in words {
        args.push(Value::new(if word.starts_with('-') { "" } else { flag }, reader.translate(word)?)?);
        flag = if word.starts_with('-') && !word.contains('=') { word } else { "" };
    }

    let is_relative = |word: &&str| matches!(word.split('/').next(), Some("." | ".."));
    let plain = || args.iter().filter(|arg| !arg.is_secret).map(|arg| arg.text.now.as_str());
    let relative = plain().find(is_relative).or(Some(&*program).filter(|it| it.contains('/') && !it.starts_with('/')));
    if let (Some(path), None) = (relative, &cwd) {
        place(path)?;
    }
    let is_in_project = |project: &Path| plain().any(|arg| !arg.starts_with('/') && project.join(arg).exists());
    let needs_project = relative.is_some() || project.is_some_and(is_in_project);

    let search = env.get("PATH").map(|path| path.text.now.clone().into()).or(env::var_os("PATH"));
    let command = which::which_in(&program, search, cwd.as_deref().or(project).unwrap_or(reader.home));
    let command = command.map_err(|_| format!("its command, {program}, is not found"))?;
    let mut local = Local { command, args, env, cwd };
    if local.cwd.is_none() && (needs_project || profiles::recognise(&local).0.is_none()) {
        local.cwd = project.map(PathBuf::from);
    }
    Ok(local)
}

fn remote(entry: &Json, url: &Json, reader: &mut Translator) -> Result<Recipe, String> {
    let url = Value::new("", reader.translate(&scalar(url)?)?)?;
    if !url::Url::parse(&url.text.now).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Err("its URL is not an http:// or https:// one".into());
    }
    let mut headers = values(entry, &["headers", "http_headers"], reader)?;
    for (header, variable) in pairs(entry, &["env_http_headers"])? {
        headers.insert(header.clone(), passed_on("", &scalar(variable)?, reader));
    }
    if let Some(variable) = field(entry, &["bearer_token_env_var"]) {
        headers.insert("Authorization".into(), passed_on("Bearer ", &scalar(variable)?, reader));
    }
    Ok(Recipe::Remote { url, headers })
}

/// Codex names a variable where others would expand it.
fn passed_on(before: &str, variable: &str, reader: &mut Translator) -> Value {
    reader.used.insert(variable.into(), format!("${{{variable}}}"));
    Value::plain(Text::variable(before, variable))
}

/// The first of these keys that has a value. To clients `null` is no value.
fn field<'a>(entry: &'a Json, keys: &[&str]) -> Option<&'a Json> {
    keys.iter().filter_map(|key| entry.get(key)).find(|value| !value.is_null() && *value != "")
}

fn scalar(value: &Json) -> Result<String, String> {
    match value {
        Json::String(text) => Ok(text.clone()),
        Json::Number(_) | Json::Bool(_) => Ok(value.to_string()),
        _ => Err("it has something else where text belongs".into()),
    }
}

fn list<'a>(entry: &'a Json, keys: &[&str]) -> Result<impl Iterator<Item = &'a Json> + use<'a>, String> {
    let items =
        field(entry, keys).map(|it| it.as_array().ok_or(format!("its `{}` is not a list", keys.join("` or `"))));
    Ok(items.transpose()?.into_iter().flatten().filter(|item| !item.is_null()))
}

fn pairs<'a>(entry: &'a Json, keys: &[&str]) -> Result<Vec<(&'a String, &'a Json)>, String> {
    let pairs =
        field(entry, keys).map(|it| it.as_object().ok_or(format!("its `{}` is not a map", keys.join("` or `"))));
    Ok(pairs.transpose()?.into_iter().flatten().filter(|(_, value)| !value.is_null()).collect())
}

fn values(entry: &Json, keys: &[&str], reader: &mut Translator) -> Result<Values, String> {
    let read = |(name, value): (&String, _)| Ok((name.clone(), Value::new(name, reader.translate(&scalar(value)?)?)?));
    pairs(entry, keys)?.into_iter().map(read).collect()
}
