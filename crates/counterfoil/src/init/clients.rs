//! The MCP clients: where each keeps its servers, and how it spells things.

use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::variables::Syntax;
use super::{Places, is_same_file};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Client {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    VsCode,
    Codex,
    Gemini,
    Windsurf,
    Zed,
    /// Any other that has `mcpServers`.
    Other,
}

/// The files that clients read in a project's folder.
const IN_PROJECTS: [(Client, &str); 6] = [
    (Client::ClaudeCode, ".mcp.json"),
    (Client::Cursor, ".cursor/mcp.json"),
    (Client::VsCode, ".vscode/mcp.json"),
    (Client::Codex, ".codex/config.toml"),
    (Client::Gemini, ".gemini/settings.json"),
    (Client::Zed, ".zed/settings.json"),
];

const DISTINCT_NAMES: [(Client, &str); 3] = [
    (Client::ClaudeDesktop, "claude_desktop_config.json"),
    (Client::ClaudeCode, ".claude.json"),
    (Client::Windsurf, "mcp_config.json"),
];

impl Client {
    /// Each client's file for the user as a whole, whether or not it exists.
    pub fn user_files(places: &Places) -> [(Self, PathBuf); 8] {
        let Places { home, settings, .. } = places;
        let moved = |variable| env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let apps = if cfg!(target_os = "macos") { &home.join("Library/Application Support") } else { settings };
        [
            (Self::ClaudeDesktop, apps.join("Claude/claude_desktop_config.json")),
            (Self::ClaudeCode, moved("CLAUDE_CONFIG_DIR").unwrap_or(home.clone()).join(".claude.json")),
            (Self::Cursor, home.join(".cursor/mcp.json")),
            (Self::VsCode, apps.join("Code/User/mcp.json")),
            (Self::Codex, moved("CODEX_HOME").unwrap_or(home.join(".codex")).join("config.toml")),
            (Self::Gemini, home.join(".gemini/settings.json")),
            (Self::Windsurf, home.join(".codeium/windsurf/mcp_config.json")),
            (Self::Zed, settings.join("zed/settings.json")),
        ]
    }

    /// Whose file this is, if its path tells, and the project that it is for, if any.
    pub fn by_path(path: &Path, places: &Places) -> Option<(Self, Option<PathBuf>)> {
        let users = Self::user_files(places).into_iter().find(|(_, file)| is_same_file(file, path));
        let named = || DISTINCT_NAMES.into_iter().find(|(_, name)| path.ends_with(name)).map(|(client, _)| client);
        if let Some(client) = users.map(|(client, _)| client).or_else(named) {
            return Some((client, None));
        }
        let (client, end) = IN_PROJECTS.into_iter().find(|(_, end)| path.ends_with(end))?;
        Some((client, path.ancestors().nth(end.split('/').count())?.canonicalize().ok()))
    }

    /// For a JSON file that is in no usual place.
    pub fn by_content(settings: &serde_json::Value) -> Self {
        let has_key = |client: &Self| settings.get(client.key()).is_some();
        [Self::Other, Self::Zed, Self::VsCode].into_iter().find(has_key).unwrap_or(Self::Other)
    }

    /// Its name for people, and as an agent.
    pub fn names(self) -> Option<(&'static str, &'static str)> {
        Some(match self {
            Self::ClaudeDesktop => ("Claude Desktop", "claude-desktop"),
            Self::ClaudeCode => ("Claude Code", "claude-code"),
            Self::Cursor => ("Cursor", "cursor"),
            Self::VsCode => ("VS Code", "vscode"),
            Self::Codex => ("Codex", "codex"),
            Self::Gemini => ("Gemini CLI", "gemini"),
            Self::Windsurf => ("Windsurf", "windsurf"),
            Self::Zed => ("Zed", "zed"),
            Self::Other => return None,
        })
    }

    /// The key that its servers are under.
    pub fn key(self) -> &'static str {
        match self {
            Self::VsCode => "servers",
            Self::Codex => "mcp_servers",
            Self::Zed => "context_servers",
            _ => "mcpServers",
        }
    }

    pub fn syntax(self) -> Syntax {
        match self {
            Self::ClaudeDesktop | Self::Codex | Self::Zed => Syntax::Literal,
            Self::ClaudeCode => Syntax::Braced,
            Self::Gemini => Syntax::Shell,
            Self::Cursor | Self::VsCode | Self::Windsurf => Syntax::Editor,
            Self::Other => Syntax::Either,
        }
    }
}
