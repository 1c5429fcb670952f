use std::time::Duration;

use super::*;

fn parse(text: &str) -> Result<Config, ConfigError> {
    let variables =
        |name: &str| [("HOME", "/home/me"), ("EMPTY", "")].iter().find(|it| it.0 == name).map(|it| it.1.into());
    Config::parse_with(text, Path::new("/etc/counterfoil.toml"), &variables)
}

#[test]
fn strings_expand_and_paths_start_from_the_config() {
    let args = r#"["~/a", "~b", "${HOME}${HOME}", "${EMPTY:-~/c}", "$HOME", "$${HOME}"]"#;
    let config = parse(&format!("[servers.'my files']\ncommand = 'bin/run'\nargs = {args}")).unwrap();
    let launch = &config.servers[0].upstream.local().unwrap().launch;
    assert_eq!(launch.args, ["/home/me/a", "~b", "/home/me/home/me", "/home/me/c", "$HOME", "${HOME}"]);
    assert_eq!(launch.program, "/etc/bin/run");
    assert_eq!(config.servers[0].naming.prefix(), "my-files");
}

#[test]
fn limits_take_units() {
    let limits = parse("[limits]\nmessage_bytes = '1 MiB'\ntoken_bytes = 99\ncall_timeout = '1m 30s'").unwrap().limits;
    assert_eq!((limits.message_bytes, limits.token_bytes, limits.call_timeout), (1 << 20, 99, Duration::from_secs(90)));
}

#[test]
fn the_digest_follows_what_rules_say_and_not_how() {
    let digest = |rule: &str| parse(&format!("[[rules]]\n{rule}")).unwrap().rules.digest();
    let plain = digest("tools = ['a']\nargs = { 'x.max' = { max = 1 } }\ndecision = 'allow'");
    assert_eq!(plain, digest("# why\r\ndecision = 'Allow'\r\ntools = 'a'\r\nargs.x.max.max = 1\r\n"));
    assert_ne!(plain, digest("tools = ['a']\nargs = { 'x.max' = { max = 2 } }\ndecision = 'allow'"));
}

#[test]
fn an_error_shows_its_cause_and_line() {
    for (text, cause) in [
        ("[servers.a]\ncomand = 'x'", "unknown key `comand`; did you mean `command`?"),
        ("[[rules]]\ndecision = 'alow'", "did you mean `allow`?"),
        ("[[rules]]\nargs.path.undr = '/'\ndecision = 'deny'", "did you mean `under`?"),
        ("[[rules]]\nargs.path = '/'\ndecision = 'deny'", "expected a constraint"),
        ("[[rules]]\nargs.q.regex = '('\ndecision = 'deny'", "unclosed group"),
        ("[[rules]]\ntools = ['[']\ndecision = 'deny'", "unclosed character class"),
        ("[[rules]]\nargs.u.host = 'https://a.test'\ndecision = 'deny'", "expected a host"),
        ("[servers.a]\ncommand = '${NOPE}'", "NOPE is not set"),
        ("[[rules]]\nargs.path.under = '${EMPTY}/'\ndecision = 'allow'", "EMPTY is not set"),
        ("\n[servers.a]\ncommand = 'npx -y thing'", "put its arguments in `args`"),
        ("[servers.a]\nsandbox.netwrk = true", "did you mean `network`?"),
        ("[servers.a]\nenv.A = { file = 'a', env = 'A' }", "exactly one of"),
        ("[servers.a]\nheders = { Authorization = 'Bearer abc' }", "Authorization = '**********'"),
        ("[servers.a]\nurl = 'ftp://a.test'", "must start with http"),
        ("\n[servers.a]", "needs exactly one of `command`, `plugin`, `url` and `agent`"),
        ("\ndefault = 'allow'", "add a rule"),
        ("[context]\nroots = ['no such folder']", "cannot open /etc/no such folder"),
        ("[limits]\ncall_timeout = 5", "expected a length of time"),
        ("[limits]\ntools = ", "string values must be quoted"),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("/etc/counterfoil.toml:2:"), "{error}");
    }
}
