//! What is kept of npm's own lock file: where each package goes, and which archive it is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::code::command::refuse_credentials;
use crate::code::error::{CodeError, Result};

const NESTED: &str = "/node_modules/";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Locked {
    pub bin: String,
    pub script: String,
    /// By path below `node_modules`. Those of every platform are here.
    packages: BTreeMap<String, Package>,
}

/// With npm's names for the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Package {
    /// If it is installed under another.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    version: String,
    /// If it is not from the registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    resolved: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    integrity: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    optional: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_install_script: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    os: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    libc: Option<Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    bin: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct NpmLock {
    packages: BTreeMap<String, NpmEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NpmEntry {
    #[serde(flatten)]
    package: Package,
    #[serde(default)]
    dependencies: BTreeMap<String, String>,
    /// It comes inside another package's archive.
    #[serde(default)]
    in_bundle: bool,
}

impl Locked {
    /// Without a command, it is chosen as npx would choose.
    pub fn from_npm(mut lock: NpmLock, command: Option<&String>) -> Result<Self> {
        let asked = lock.packages.remove("").map(|root| root.dependencies).unwrap_or_default();
        let mut packages = BTreeMap::new();
        for (place, NpmEntry { package, .. }) in lock.packages.into_iter().filter(|(_, entry)| !entry.in_bundle) {
            package.resolved.as_deref().map_or(Ok(()), refuse_credentials)?;
            match place.strip_prefix("node_modules/") {
                Some(place) if package.integrity.is_some() || package.is_from_git() => {
                    packages.insert(place.to_owned(), package)
                }
                _ => return Err(CodeError::Unclear(format!("npm has no hash for {place}, so it cannot be pinned"))),
            };
        }
        // A command of a package that was asked for comes before one of a dependency.
        let others = packages.keys().filter(|place| command.is_some() && !place.contains(NESTED));
        let found = asked.keys().chain(others).find_map(|place| {
            let package = packages.get(place)?;
            let (bin, script) = command.map_or_else(|| package.main_bin(place), |it| package.bin.get_key_value(it))?;
            Some((bin.clone(), format!("node_modules/{place}/{script}")))
        });
        let Some((bin, script)) = found else {
            let names: Vec<_> = asked.keys().cloned().collect();
            let bins: Vec<_> = names.iter().filter_map(|it| packages.get(it)).flat_map(|it| it.bin.keys()).collect();
            let (names, fix) = (names.join(" and "), "write `npx --package PACKAGE COMMAND` with one of them");
            return Err(CodeError::Unclear(match bins.as_slice() {
                [] => format!("{names} has no command to run; check the package's name"),
                bins => format!("{names} has the commands {bins:?}; {fix}"),
            }));
        };
        Ok(Self { bin, script, packages })
    }

    /// A `package.json` and a `package-lock.json` in which each package depends on exactly what lies directly
    /// within it. They install the same tree as the real dependencies would, and leave npm nothing to choose.
    pub fn to_npm(&self) -> (Value, Value) {
        let mut needs: BTreeMap<String, BTreeMap<&str, BTreeMap<&str, String>>> = BTreeMap::new();
        let mut entries = BTreeMap::from([(String::new(), json!({}))]);
        for (place, package) in &self.packages {
            let nesting = place.rsplit_once(NESTED).map(|(parent, name)| (format!("node_modules/{parent}"), name));
            let (parent, name) = nesting.unwrap_or((String::new(), place));
            let kind = if package.optional { "optionalDependencies" } else { "dependencies" };
            needs.entry(parent).or_default().entry(kind).or_default().insert(name, package.exact_spec());
            entries.insert(format!("node_modules/{place}"), json!(package));
        }
        for (place, kinds) in needs {
            if let Some(Value::Object(entry)) = entries.get_mut(&place) {
                entry.extend(kinds.into_iter().map(|(kind, names)| (kind.into(), json!(names))));
            }
        }
        (json!(entries.get("")), json!({"lockfileVersion": 3, "packages": entries}))
    }

    pub fn with_scripts(&self) -> Vec<&str> {
        let is_needed = |package: &Package| package.has_install_script && !package.optional;
        self.packages.iter().filter(|(_, package)| is_needed(package)).map(|(place, _)| place.as_str()).collect()
    }

    pub fn built_from_git(&self) -> Option<&str> {
        self.packages.iter().find(|(_, package)| package.is_from_git()).map(|(place, _)| place.as_str())
    }

    /// With the start of each hash, so that another archive of the same version shows.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.packages.iter().map(|(place, package)| {
            let archive = package.integrity.as_deref().map(|hash| hash.split_once('-').map_or(hash, |(_, it)| it));
            let archive = archive.or(package.resolved.as_deref().and_then(|url| url.rsplit('#').next()));
            format!("{} {} ({:.8})", place.replace(NESTED, " > "), package.version, archive.unwrap_or_default())
        })
    }
}

impl Package {
    fn is_from_git(&self) -> bool {
        self.resolved.as_ref().is_some_and(|address| address.starts_with("git"))
    }

    fn exact_spec(&self) -> String {
        match (&self.resolved, &self.name) {
            (Some(address), _) => address.clone(),
            (None, Some(name)) => format!("npm:{name}@{}", self.version),
            (None, None) => self.version.clone(),
        }
    }

    /// The only script, or else the command named after the package.
    fn main_bin(&self, place: &str) -> Option<(&String, &String)> {
        let only = self.bin.first_key_value().filter(|(_, first)| self.bin.values().all(|script| script == *first));
        only.or_else(|| self.bin.get_key_value(self.name.as_deref().unwrap_or(place).rsplit('/').next()?))
    }
}
