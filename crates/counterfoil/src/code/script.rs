//! Which of an interpreter's arguments are code.

use std::ffi::{OsStr, OsString};

use super::command::file_name;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Node,
    Bun,
    Deno,
    Python,
    Shell,
    Ruby,
    Perl,
    Php,
    Lua,
    Java,
    Dotnet,
    /// It fetches or builds what it runs, by rules of its own.
    Launcher,
}

#[derive(Debug, Default, PartialEq)]
pub struct Invocation {
    /// What options load ahead of the main code: files, or names of modules.
    pub preloads: Vec<String>,
    pub main: Main,
}

#[derive(Debug, Default, PartialEq)]
pub enum Main {
    Script(String),
    Module(String),
    /// In an argument, or chosen in a way that we cannot follow.
    #[default]
    Unknown,
}

/// Lists of options, parted by spaces. Any other option takes no word after it.
#[derive(Default)]
struct Options {
    valued: &'static str,
    preloading: &'static str,
    /// After one of these there is no script.
    inline: &'static str,
}

impl Language {
    pub fn of(program: impl AsRef<OsStr>) -> Option<Self> {
        let name = file_name(program);
        Some(match name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.') {
            "node" | "nodejs" => Self::Node,
            "bun" => Self::Bun,
            "deno" => Self::Deno,
            "python" | "pypy" => Self::Python,
            "sh" | "bash" | "dash" | "ash" | "ksh" | "zsh" => Self::Shell,
            "ruby" => Self::Ruby,
            "perl" => Self::Perl,
            "php" => Self::Php,
            "lua" | "luajit" => Self::Lua,
            "java" => Self::Java,
            "dotnet" => Self::Dotnet,
            "docker" | "podman" | "nerdctl" | "kubectl" | "ssh" | "env" | "uv" | "pipx" | "poetry" | "pdm"
            | "conda" | "npm" | "pnpm" | "pnpx" | "yarn" | "bunx" | "go" | "cargo" | "nix" | "bundle" => Self::Launcher,
            _ => return None,
        })
    }

    fn options(self) -> Options {
        let (valued, preloading, inline) = match self {
            Self::Node => (
                "-C --conditions --env-file --env-file-if-exists --input-type --title --disable-warning \
                 --unhandled-rejections --dns-result-order --inspect-port --icu-data-dir --openssl-config \
                 --redirect-warnings --watch-path --allow-fs-read --allow-fs-write --max-http-header-size",
                "-r --require --import --loader --experimental-loader",
                "-e --eval -p --print --run",
            ),
            Self::Bun => {
                ("-c --config --env-file --conditions -d --define", "-r --preload", "-e --eval -p --print --cwd")
            }
            Self::Deno => ("-c --config --import-map --cert --location --seed -L --log-level", "--preload", ""),
            Self::Python => ("-W -X --check-hash-based-pycs", "", "-c"),
            Self::Shell => ("-o +o -O +O --rcfile --init-file", "", "-c -s"),
            Self::Ruby => ("-I -E", "-r", "-e -C -S"),
            Self::Perl => ("-I", "", "-e -E -S"),
            Self::Php => ("-c -d", "", "-r"),
            Self::Lua => ("-l", "", "-e"),
            Self::Java => ("-cp -classpath --class-path -p --module-path --add-opens --add-modules", "", "-m --module"),
            Self::Dotnet | Self::Launcher => return Options::default(),
        };
        Options { valued, preloading, inline }
    }

    pub fn invocation(self, args: &[OsString]) -> Invocation {
        let (Options { valued, preloading, inline }, mut found) = (self.options(), Invocation::default());
        let is_in = |list: &str, option: &str| list.split_whitespace().any(|it| it == option);
        let mut words = args.iter().map(|word| word.to_string_lossy().into_owned());
        while let Some(word) = words.next().filter(|word| word != "-" && self != Self::Launcher) {
            if !word.starts_with(['-', '+']) {
                match self {
                    Self::Bun | Self::Deno | Self::Dotnet if word == "run" || word == "exec" => continue,
                    // A task, a class or an address, not a file.
                    Self::Bun | Self::Deno | Self::Dotnet if !word.contains('.') || word.contains(':') => {}
                    Self::Java if !word.ends_with(".jar") && !word.ends_with(".java") => {}
                    _ => found.main = Main::Script(word),
                }
                break;
            }
            let takes_value = |option: &str| is_in(valued, option) || is_in(inline, option) || option == "-m";
            let (option, attached) = match self {
                Self::Python | Self::Shell if !word.starts_with("--") => split_cluster(&word, takes_value),
                _ => word.split_once('=').map_or((word.clone(), None), |(a, b)| (a.into(), Some(b.into()))),
            };
            if is_in(inline, &option) {
                break;
            } else if self == Self::Python && option == "-m" {
                found.main = attached.or_else(|| words.next()).map_or(Main::Unknown, Main::Module);
                break;
            } else if is_in(preloading, &option) {
                found.preloads.extend(attached.or_else(|| words.next()));
            } else if is_in(valued, &option) && attached.is_none() {
                words.next();
            }
        }
        found
    }
}

/// In `-uXutf8`, the option that matters is `-X`, and the rest is its value.
fn split_cluster(word: &str, takes_value: impl Fn(&str) -> bool) -> (String, Option<String>) {
    let mut letters = word.chars().skip(1);
    let option = letters.by_ref().map(|letter| format!("-{letter}")).find(|option| takes_value(option));
    (option.unwrap_or_default(), Some(letters.collect()).filter(|rest: &String| !rest.is_empty()))
}

impl Invocation {
    pub fn identity(&self) -> Vec<String> {
        let main = match &self.main {
            Main::Script(script) => vec![script.clone()],
            Main::Module(module) => vec!["-m".into(), module.clone()],
            Main::Unknown => Vec::new(),
        };
        [self.preloads.clone(), main].concat()
    }
}
