use serde_json::json;

use super::*;

fn identity(line: &str) -> String {
    let launch = launch(line, Path::new("/config"));
    Command::parse(&launch).map_or_else(|error| error.to_string(), |command| command.identity(&launch))
}

#[test]
fn only_the_words_that_choose_code_identify_a_command() {
    let home = std::env::home_dir().unwrap().display().to_string();
    for (line, expected) in [
        ("npx -y @scope/server@1.2 /notes --key=secret", "npx @scope/server@1.2"),
        ("/opt/node/bin/npx --yes --registry https://example.com server -p 80", "npx server"),
        ("npx -p one --package=two@^2 -- run -y", "npx --package one --package two@^2 run"),
        ("npm exec server --yes -- --port 80", "npx server"),
        ("npx /config/server.tgz", "npx ./server.tgz"),
        (&format!("npx file:{home}/server.tgz"), "npx ~/server.tgz"),
        ("uvx server --python 2", "uvx --from server server"),
        ("uv tool run -q server@1.2", "uvx --from server==1.2 server"),
        ("uvx server[cli,x]@latest", "uvx --from server[cli,x] server"),
        ("uvx -i https://example.com server>=1", "uvx --from server>=1 server"),
        ("uvx --python=3.12 --from a@1 run", "uvx --from a==1 --python 3.12 run"),
        ("uvx --with 'a[x,y],b>1,<2' -w c run", "uvx --from run --with a[x,y] --with b>1,<2 --with c run"),
        ("uvx /config/my_server-1-py3-none-any.whl", "uvx --from ./my_server-1-py3-none-any.whl my_server"),
        ("uvx --from 'a @ file:///config/a.whl' a", "uvx --from a @./a.whl a"),
        ("node --env-file .env -r ./hook.js --no-warnings main.js secret", "node ./hook.js main.js"),
        ("node -e secret other.js", "node"),
        (&format!("{home}/venv/bin/python3.12 -uW ignore -Xutf8 /config/a.py"), "~/venv/bin/python3.12 ./a.py"),
        ("python -Bum pkg.server secret", "python -m pkg.server"),
        ("bash -euo pipefail run.sh secret", "bash run.sh"),
        ("sh -ec secret", "sh"),
        ("deno run -A --config deno.json main.ts", "deno main.ts"),
        ("deno run npm:server@1.0", "deno"),
        ("java -Xmx1g -jar server.jar", "java server.jar"),
        ("docker run -e KEY=secret image", "docker"),
        ("/config/server secret", "./server"),
    ] {
        assert_eq!(identity(line), expected, "{line}");
    }
}

#[test]
fn a_pin_outlasts_a_change_of_home_but_not_of_script() {
    let launch = launch("node /srv/me/code/a.js", Path::new("/config"));
    let is_for = |pinned: &str| {
        CodePin::new(pinned.into()).is_for(&Source { launch: &launch, install_scripts: false, publishers: None })
    };
    assert!(is_for("node ~/code/a.js"));
    assert!(!is_for("node ~/code/b.js") && !is_for("node ./a.js") && !is_for("node"));
}

#[test]
fn what_is_not_understood_is_refused() {
    for (line, complaint) in [
        ("npx -c 'a | b'", "`npx -c` is not an option"),
        ("npx --yes=false server", "`npx --yes` is not an option"),
        ("npm exec server --port 80", "`npm exec --port` is not an option"),
        ("npx -y", "needs a package"),
        ("npx --package", "needs a value"),
        ("uvx --with-editable . server", "`uvx --with-editable` is not an option"),
        ("uvx git+https://example.com/server", "write `uvx --from"),
        ("uvx --from git+https://me:hunter2@example.com/a a", "has a login"),
        ("npx https://example.com/a.tgz?token=hunter2", "has a login or a query"),
    ] {
        let said = identity(line);
        assert!(said.contains(complaint) && !said.contains("hunter2"), "{line}: {said}");
    }
}

fn npm_lock(bin: serde_json::Value, command: Option<&str>) -> Result<npm::Locked> {
    let lock = json!({"packages": {
        "": {"dependencies": {"@scope/server": "^1"}},
        "node_modules/@scope/server": {"version": "1.0.0", "integrity": "sha512-a", "bin": bin, "license": "MIT"},
        "node_modules/@scope/server/node_modules/alias": {"name": "real", "version": "2.0.0", "integrity": "sha512-b"},
        "node_modules/@scope/server/node_modules/bundled": {"version": "3.0.0", "inBundle": true},
        "node_modules/native": {"version": "4.0.0", "integrity": "sha512-c", "optional": true, "os": ["darwin"]},
    }});
    npm::Locked::from_npm(serde_json::from_value(lock).unwrap(), command.map(String::from).as_ref())
}

#[test]
fn the_command_of_a_package_is_chosen_as_npx_chooses() {
    let script = |bin, command| npm_lock(bin, command).map(|locked| locked.script).map_err(|it| it.to_string());
    let at = |file| Ok(format!("node_modules/@scope/server/{file}"));
    assert_eq!(script(json!({"a": "a.js", "alias": "a.js"}), None), at("a.js"));
    assert_eq!(script(json!({"a": "a.js", "server": "s.js"}), None), at("s.js"));
    assert_eq!(script(json!({"a": "a.js", "server": "s.js"}), Some("a")), at("a.js"));
    assert!(script(json!({"a": "a.js", "b": "b.js"}), None).unwrap_err().contains(r#"["a", "b"]"#));
    assert!(script(json!({}), None).unwrap_err().contains("no command"));
}

#[test]
fn an_npm_pin_survives_toml_and_names_every_archive_exactly() {
    let locked = npm_lock(json!({"a": "a.js"}), None).unwrap();
    assert_eq!(toml::from_str::<npm::Locked>(&toml::to_string(&locked).unwrap()).unwrap(), locked);
    let (manifest, lock) = locked.to_npm();
    assert_eq!(manifest["dependencies"], json!({"@scope/server": "1.0.0"}));
    assert_eq!(manifest["optionalDependencies"], json!({"native": "4.0.0"}));
    assert_eq!(lock["packages"]["node_modules/@scope/server"]["dependencies"], json!({"alias": "npm:real@2.0.0"}));
    assert_eq!(lock["packages"]["node_modules/native"]["os"], json!(["darwin"]));
}

#[test]
fn a_python_pin_keeps_hashes_and_markers_and_drops_the_index() {
    let text = "--index-url https://example.com\na==1 ; os_name == 'nt' \\\n  --hash=sha256:1 \\\n  --hash=sha256:2\n";
    let locked = uv::Locked::from_requirements("3.12".into(), text).unwrap();
    assert_eq!(locked.to_requirements(), "a==1 ; os_name == 'nt' --hash=sha256:1 --hash=sha256:2\n");
    assert!(uv::Locked::from_requirements("3.12".into(), "a==1\n").is_err());
}
