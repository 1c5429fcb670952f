use std::fs::File;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, SystemTime};

use super::*;

struct Machine {
    root: PathBuf,
    depot: Depot,
    _folder: tempfile::TempDir,
}

impl Machine {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let machine = Self { depot: Depot::new(&root.join("state")), root, _folder: folder };
        files.iter().for_each(|(name, text)| machine.write(name, text));
        machine
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text.replace("ROOT", self.root.to_str().unwrap())).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn pin(&self, line: &str) -> CodePin {
        self.depot.pin(&Source { launch: &launch(line, &self.root), install_scripts: false, publishers: None }).unwrap()
    }

    fn verify(&self, line: &str, pin: &CodePin) -> Result<Runnable> {
        self.depot.verify(&Source { launch: &launch(line, &self.root), install_scripts: false, publishers: None }, pin)
    }

    fn code(&self, runnable: &Runnable) -> Vec<String> {
        runnable.code.iter().filter_map(|path| Some(path.strip_prefix(&self.root).ok()?.to_str()?.into())).collect()
    }
}

fn refusal<T: std::fmt::Debug>(result: Result<T>) -> String {
    let error = result.unwrap_err();
    assert!(error.is_changed_code(), "{error}");
    error.to_string()
}

#[test]
fn an_edit_that_restores_size_and_time_is_caught_by_a_warm_cache() {
    let machine = Machine::with(&[("run.sh", "good")]);
    let (script, cached) = (machine.root.join("run.sh"), machine.depot.cache.folder());
    machine.depot.cache.hash(&script, Scope::File).unwrap();
    assert!(!cached.exists(), "a file this fresh could change again without a trace");

    std::thread::sleep(Duration::from_secs(3));
    machine.depot.cache.hash(&script, Scope::File).unwrap();
    assert!(cached.exists());
    let (pin, time) = (machine.pin("sh run.sh"), script.metadata().unwrap().modified().unwrap());
    machine.write("run.sh", "evil");
    File::open(&script).unwrap().set_modified(time).unwrap();
    assert!(refusal(machine.verify("sh run.sh", &pin)).contains("run.sh"));
}

#[test]
fn a_change_after_verifying_is_caught_even_if_it_is_undone() {
    let machine = Machine::with(&[("run.sh", "good"), ("evil.sh", "evil")]);
    let runnable = machine.verify("sh run.sh", &machine.pin("sh run.sh")).unwrap();
    runnable.check_unchanged().unwrap();
    fs::rename(machine.root.join("evil.sh"), machine.root.join("run.sh")).unwrap();
    machine.write("run.sh", "good");
    assert!(refusal(runnable.check_unchanged()).contains("run.sh"));
}

#[test]
fn a_linked_command_is_pinned_with_its_package() {
    let machine = Machine::with(&[
        ("bin/node", "one"),
        ("node_modules/@a/b/package.json", "{}"),
        ("node_modules/@a/b/cli.js", "#!/usr/bin/env -S node --no-warnings\n"),
        ("node_modules/@a/b/lib/old.js", ""),
    ]);
    symlink("../node_modules/@a/b/cli.js", machine.root.join("bin/b")).unwrap();
    let pin = machine.pin("b --port 80");
    let runnable = machine.verify("b --port 81", &pin).unwrap();
    assert_eq!(runnable.program, machine.root.join("bin/node"));
    assert_eq!(runnable.args, ["--no-warnings", machine.root.join("bin/b").to_str().unwrap(), "--port", "81"]);
    assert_eq!(machine.code(&runnable), ["bin/b", "bin/node", "node_modules", "node_modules/@a/b/cli.js"]);
    assert!(!toml::to_string(&pin).unwrap().contains(machine.root.to_str().unwrap()));

    fs::remove_file(machine.root.join("node_modules/@a/b/lib/old.js")).unwrap();
    machine.write("node_modules/@a/b/lib/new.js", "");
    let said = refusal(machine.verify("b", &pin));
    assert!(said.contains("lib/old.js") && said.contains("lib/new.js") && !said.contains("cli.js"), "{said}");
}

#[test]
fn a_script_cannot_widen_its_sandbox_with_a_link() {
    let machine = Machine::with(&[("bin/node", ""), ("app/a.js", ""), ("app/package.json", ""), ("private/key", "")]);
    symlink("../private", machine.root.join("app/node_modules")).unwrap();
    let runnable = machine.verify("node app/a", &machine.pin("node app/a")).unwrap();
    assert_eq!(machine.code(&runnable), ["app/a.js", "app/package.json", "bin/node"]);
}

#[test]
fn a_python_module_is_found_in_its_environment() {
    let site = "venv/lib/python3.12/site-packages";
    let machine = Machine::with(&[
        ("base/bin/python3.12", ""),
        ("base/lib/python3.12/os.py", ""),
        ("venv/pyvenv.cfg", "home = ROOT/base/bin\nversion = 3.12.1"),
        (
            "venv/bin/tool",
            "#!/bin/sh\n'''exec' 'ROOT/venv/bin/python' \"$0\" \"$@\"\nfrom tool.cli import a\nsys.exit(a())",
        ),
        (&format!("{site}/tool/__init__.py"), ""),
        (&format!("{site}/editable.pth"), "ROOT/src"),
        ("src/edited.py", ""),
    ]);
    symlink(machine.root.join("base/bin/python3.12"), machine.root.join("venv/bin/python")).unwrap();
    for (line, file) in [
        ("venv/bin/tool", format!("{site}/tool/cli.py")),
        ("venv/bin/python -m tool", format!("{site}/tool/__main__.py")),
        ("venv/bin/python -m edited", "src/edited.py".into()),
        // The working folder comes first.
        ("venv/bin/python -m tool", "tool.py".into()),
    ] {
        let pin = machine.pin(line);
        machine.write(&format!("{site}/tool/__pycache__/cli.pyc"), line);
        let runnable = machine.verify(line, &pin).unwrap();
        assert_eq!(runnable.program, machine.root.join("venv/bin/python"));
        assert!(["base/lib", "venv"].iter().all(|it| machine.code(&runnable).contains(&it.to_string())));
        machine.write(&file, "changed");
        assert!(refusal(machine.verify(line, &pin)).contains(&file), "{line}");
    }
}

#[test]
fn another_machines_interpreter_is_noted_and_a_swapped_one_is_refused() {
    let [mine, yours] = ["one", "two"].map(|node| Machine::with(&[("bin/node", node), ("a.js", "")]));
    let pin = mine.pin("node a.js");
    assert!(mine.verify("node a.js", &pin).unwrap().notes.is_empty());
    assert!(yours.verify("node a.js", &pin).unwrap().notes[0].contains("this machine's own"));
    for machine in [mine, yours] {
        machine.write("bin/node", "swapped");
        assert!(refusal(machine.verify("node a.js", &pin)).contains("the interpreter"));
        assert!(machine.verify("node a.js", &machine.pin("node a.js")).is_ok());
    }
}

#[test]
fn of_a_launcher_only_the_launcher_is_pinned() {
    let machine = Machine::with(&[("bin/docker", "")]);
    let runnable = machine.verify("docker run image", &machine.pin("docker run image")).unwrap();
    assert!(runnable.notes[0].starts_with("only docker itself is pinned"));
}

fn fill(folder: &Path) -> Result<Option<PathBuf>> {
    fs::write(folder.join("code"), "good").at(folder).map(|()| None)
}

#[test]
fn a_tree_is_installed_once_and_trusted_only_when_whole() {
    let machine = Machine::with(&[]);
    let installs = &machine.depot.installs;
    let interrupted = |folder: &Path| fill(folder).and(Err(CodeError::Unclear("interrupted".into())));
    assert!(installs.tree(&"key", Check::Refuse, interrupted).is_err());
    let trees: Vec<_> = std::thread::scope(|scope| {
        let racers = [(); 4].map(|()| scope.spawn(|| installs.tree(&"key", Check::Refuse, fill).unwrap().0));
        racers.map(|racer| racer.join().unwrap()).into()
    });
    assert!(trees.iter().all(|tree| *tree == trees[0]));

    fs::write(trees[0].join("added"), "").unwrap();
    assert!(refusal(installs.tree(&"key", Check::Refuse, fill)).contains("added"));
    assert_eq!(installs.tree(&"key", Check::Skip, fill).unwrap().0, trees[0]);
    assert!(!installs.tree(&"key", Check::Repair, fill).unwrap().0.join("added").exists());
}

#[test]
fn a_tree_is_installed_again_when_its_interpreter_has_moved_on() {
    let machine = Machine::with(&[("python3.11", ""), ("python3.12", "")]);
    let link = machine.root.join("python3");
    let tree = |version: &str| {
        let _ = fs::remove_file(&link);
        symlink(version, &link).unwrap();
        machine.depot.installs.tree(&"key", Check::Refuse, |_| Ok(Some(link.clone()))).unwrap().0
    };
    assert_eq!(tree("python3.11"), tree("python3.11"));
    assert_ne!(tree("python3.11"), tree("python3.12"));
}

#[test]
fn trees_long_unused_are_removed_by_the_next_install() {
    let machine = Machine::with(&[]);
    let tree = |key| machine.depot.installs.tree(&key, Check::Refuse, fill).unwrap().0;
    let (unused, used) = (tree("unused"), tree("used"));
    for tree in [&unused, &used] {
        let lock = File::open(tree.parent().unwrap().with_extension("lock")).unwrap();
        lock.set_modified(SystemTime::now() - Duration::from_hours(91 * 24)).unwrap();
    }
    tree("used");
    tree("new");
    assert!(used.exists() && !unused.exists());
}
