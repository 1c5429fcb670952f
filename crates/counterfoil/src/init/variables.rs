//! Each client's way of writing variables, translated to the config's.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Literal,
    /// `${V}` and `${V:-default}`.
    Braced,
    /// Those, and `$V`.
    Shell,
    /// `${env:V}`, `${userHome}` and `${workspaceFolder}`.
    Editor,
    /// `Braced` and `Editor`, for a client that we do not know.
    Either,
    /// Our own: `Braced`, with `$${` for a literal `${`.
    Config,
}

/// A string of a server's entry.
#[derive(Clone, Default)]
pub struct Text {
    /// As the config spells it.
    pub written: String,
    /// What it comes to in this process's environment.
    pub now: String,
    /// What is spelled out in the file, with [`HOLE`] for each variable that has no default.
    pub spelled: String,
    pub has_variables: bool,
}

pub const HOLE: char = '\0';

pub struct Translator<'a> {
    pub syntax: Syntax,
    pub home: &'a Path,
    pub project: Option<&'a Path>,
    /// The variables met so far, each as its client would be asked for it.
    pub used: BTreeMap<String, String>,
}

#[expect(clippy::expect_used, reason = "the pattern is fixed")]
static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$\{|\$\{(?<braced>[^}]*)\}|\$(?<bare>[A-Za-z_][A-Za-z0-9_]*)").expect("valid"));

impl Text {
    pub fn literal(text: &str) -> Self {
        let mut literal = Self::default();
        literal.push(text);
        literal
    }

    pub fn variable(before: &str, name: &str) -> Self {
        let mut text = Self::literal(before);
        text.push_variable(name, "");
        text
    }

    fn push(&mut self, literal: &str) {
        self.written += &literal.replace("${", "$${");
        self.now += literal;
        self.spelled += literal;
    }

    /// Always with a default: all clients share the config, and it must load for one that lacks the variable.
    fn push_variable(&mut self, name: &str, default: &str) {
        self.written += &format!("${{{name}:-{default}}}");
        self.now += &env::var(name).ok().filter(|value| !value.is_empty()).unwrap_or(default.into());
        self.spelled += &if default.is_empty() { HOLE.into() } else { String::from(default) };
        self.has_variables = true;
    }
}

impl Translator<'_> {
    /// Fails, with the reason, on what only the client can fill in.
    pub fn translate(&mut self, source: &str) -> Result<Text, String> {
        // A confined server has a home of its own, so it could not expand this itself.
        let (mut text, source) = match source.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                (Text::literal(&self.home.to_string_lossy()), rest)
            }
            _ => (Text::default(), source),
        };
        let mut done = 0;
        for found in REFERENCE.captures_iter(source).filter(|_| self.syntax != Syntax::Literal).collect::<Vec<_>>() {
            let whole = found.get_match();
            text.push(source.get(done..whole.start()).unwrap_or_default());
            done = whole.end();
            match (found.name("braced"), found.name("bare")) {
                (Some(inside), _) => self.braced(inside.as_str(), &mut text)?,
                (_, Some(name)) if self.syntax == Syntax::Shell => {
                    // As in a password, which some versions of Gemini CLI leave alone.
                    if text.spelled.ends_with(char::is_alphanumeric) && env::var_os(name.as_str()).is_none() {
                        return Err("a `$` inside a word may or may not start a variable".into());
                    }
                    self.braced(name.as_str(), &mut text)?;
                }
                (None, None) if self.syntax == Syntax::Config => text.push("${"),
                _ => text.push(whole.as_str()),
            }
        }
        text.push(source.get(done..).unwrap_or_default());
        Ok(text)
    }

    fn braced(&mut self, inside: &str, text: &mut Text) -> Result<(), String> {
        let is_editor = matches!(self.syntax, Syntax::Editor | Syntax::Either);
        let project = || self.project.ok_or(format!("it uses ${{{inside}}}, which changes with the open project"));
        let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
        match (inside, inside.strip_prefix("env:")) {
            ("userHome", _) if is_editor => text.push(&self.home.to_string_lossy()),
            ("pathSeparator" | "/", _) if is_editor => text.push("/"),
            ("workspaceFolder", _) if is_editor => text.push(&project()?.to_string_lossy()),
            ("workspaceFolderBasename", _) if is_editor => {
                text.push(&project()?.file_name().unwrap_or_default().to_string_lossy());
            }
            ("CLAUDE_PROJECT_DIR" | "CLAUDE_PROJECT_DIR:-.", _) => text.push(&project()?.to_string_lossy()),
            (_, Some(name)) if is_editor && is_name(name) => {
                self.used.insert(name.into(), format!("${{env:{name}}}"));
                text.push_variable(name, "");
            }
            _ if self.syntax != Syntax::Editor && is_name(name) && !default.contains("${") => {
                let or_empty = if name == inside { "" } else { ":-" };
                self.used.insert(name.into(), format!("${{{name}{or_empty}}}"));
                text.push_variable(name, default);
            }
            _ => return Err(format!("it uses ${{{name}}}, which only the client can fill in")),
        }
        Ok(())
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|char| char.is_ascii_alphanumeric() || char == '_')
}
