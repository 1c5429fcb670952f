"""Packages are installed once, and only the code that was pinned starts."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from support.gateway import REFUSED, Gateway
from support.packages import UVX, Registry, npm_archive, wheel

# Each server has one tool, which answers with the word that its dependency holds.
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "demo", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "say", "inputSchema": {"type": "object"}}]},
}
NO_METHOD = {"code": -32601, "message": "no such method"}
NODE_SERVER = f"""#!/usr/bin/env node
const results = {json.dumps(RESULTS)};
results["tools/call"] = {{ content: [{{ type: "text", text: require("word") }}] }};
require("readline").createInterface({{ input: process.stdin }}).on("line", (line) => {{
  const {{ id, method }} = JSON.parse(line);
  const answer = results[method] ? {{ result: results[method] }} : {{ error: {json.dumps(NO_METHOD)} }};
  if (id !== undefined) console.log(JSON.stringify({{ jsonrpc: "2.0", id, ...answer }}));
}});
"""
PYTHON_SERVER = f"""import json, sys, word
def main():
    results = {RESULTS} | {{"tools/call": {{"content": [{{"type": "text", "text": word.WORD}}]}}}}
    for request in map(json.loads, sys.stdin):
        answer = {{"result": results[request["method"]]}} if request["method"] in results else {{"error": {NO_METHOD}}}
        if "id" in request:
            print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], **answer}}), flush=True)
"""
NPM_FIELDS = {"bin": {"demo": "cli.js"}, "dependencies": {"word": "^1"}}


class Npx:
    word_file = "node_modules/word/index.js"

    def __init__(self, registry):
        self.registry = registry
        self.server = {"command": "npx", "args": ["-y", "@scope/demo"]}
        # One that only another platform installs.
        registry.publish_npm("native", "1.0.0", {}, os=["aix"])
        optional = {"optionalDependencies": {"native": "1"}}
        registry.publish_npm("@scope/demo", "1.0.0", {"cli.js": NODE_SERVER}, **NPM_FIELDS, **optional)

    def publish_word(self, version, word):
        self.registry.publish_npm("word", version, {"index.js": f"module.exports = '{word}'"})

    def local_server(self, folder):
        archive = folder / "demo.tgz"
        archive.write_bytes(npm_archive({"name": "demo", "version": "1.0.0", **NPM_FIELDS}, {"cli.js": NODE_SERVER}))
        return {"command": "npm", "args": ["exec", "--yes", f"--package={archive}", "--", "demo"]}


class Uvx:
    word_file = "site-packages/word.py"
    needs = "Requires-Dist: word\n"

    def __init__(self, registry):
        self.registry = registry
        self.server = {"command": UVX, "args": ["demo@latest"]}
        registry.publish_wheel("native", "1.0.0", {})
        needs = self.needs + "Requires-Dist: native ; sys_platform == 'aix'\n"
        registry.publish_wheel("demo", "1.0.0", {"demo.py": PYTHON_SERVER}, needs)

    def publish_word(self, version, word):
        self.registry.publish_wheel("word", version, {"word.py": f"WORD = '{word}'"})

    def local_server(self, folder):
        archive = folder / "demo-1.0.0-py3-none-any.whl"
        archive.write_bytes(wheel("demo", "1.0.0", {"demo.py": PYTHON_SERVER}, self.needs))
        return {"command": UVX.with_name("uv"), "args": ["tool", "run", "--from", archive, "demo"]}


@pytest.fixture
def registry(gateway):
    registry = Registry()
    gateway.env |= registry.settings() | {"UV_PYTHON_DOWNLOADS": "never"}
    yield registry
    registry.close()


@pytest.fixture(params=[Npx, Uvx])
def packages(request, gateway, registry):
    packages = request.param(registry)
    packages.publish_word("1.0.0", "first")
    gateway.set_server("demo", **packages.server)
    return packages


def said(gateway):
    return gateway.call("demo__say", {}).stdout.strip()


def refusal(gateway):
    done = gateway.call("demo__say", {}, status=REFUSED)
    return done.stdout + done.stderr


def lock_file(gateway):
    return gateway.config_file.with_suffix(".lock")


def another_machine(gateway, name):
    """It has the same config and lock, and nothing else."""
    other = Gateway(gateway.folder / name)
    other.env = gateway.env | other.env | {"COUNTERFOIL_CONFIG": str(gateway.config_file)}
    return other


def test_a_pinned_package_stays_until_it_is_updated(gateway, registry, packages):
    assert said(gateway) == "first"
    lock = lock_file(gateway).read_text()
    assert "native" in lock and not list(gateway.state.rglob("native*"))
    assert str(gateway.folder) not in lock and registry.address not in lock

    packages.publish_word("1.1.0", "second")
    registry.requests.clear()
    assert said(gateway) == "first"
    assert not registry.requests, "a warm start asks the registry nothing"
    assert said(another_machine(gateway, "other")) == "first"
    assert lock_file(gateway).read_text() == lock

    update = gateway.run("lock", "--update", "demo")
    assert "word 1.0.0" in update.stdout + update.stderr and "word 1.1.0" in update.stdout + update.stderr
    assert said(gateway) == "second"


def test_changed_code_does_not_start(gateway, packages):
    gateway.run("lock")
    (file,) = gateway.state.rglob(packages.word_file)
    before = file.stat()
    file.write_text(file.read_text().replace("first", "wrong"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    complaint = refusal(gateway)
    assert packages.word_file in complaint and "lock --update" in complaint
    assert [entry["outcome"] for entry in gateway.log()] == ["not_run"]

    gateway.run("lock", "--update", "demo")
    assert said(gateway) == "first", "the edit is undone, not adopted"

    packages.publish_word("1.0.0", "republished")
    assert "has changed" in refusal(another_machine(gateway, "other"))


def test_a_local_archive_is_pinned_without_its_path(gateway, packages):
    gateway.set_server("demo", **packages.local_server(gateway.folder))
    assert said(gateway) == "first"
    assert str(gateway.folder) not in lock_file(gateway).read_text()


def test_an_unpinned_package_is_still_installed_once(gateway, registry, packages):
    gateway.set_server("demo", pin=False)
    assert said(gateway) == "first"
    registry.requests.clear()
    assert said(gateway) == "first" and not registry.requests


def test_a_projects_settings_are_not_read(gateway, packages):
    for folder in (gateway.folder, gateway.folder / "project"):
        folder.mkdir(exist_ok=True)
        (folder / "package.json").write_text('{"workspaces": ["**"]}')
        (folder / ".npmrc").write_text("before=not-a-date\noffline=true\n")
        (folder / "uv.toml").write_text("offline = true\n")
    gateway.set_server("demo", cwd=gateway.folder / "project")
    assert said(gateway) == "first"


def test_install_scripts_run_only_when_allowed(gateway, registry):
    mark = gateway.folder / "script-ran"
    gateway.set_server("demo", **Npx(registry).server)
    scripts = {"postinstall": f"touch '{mark}'"}
    registry.publish_npm("word", "1.0.0", {"index.js": "module.exports = 'first'"}, scripts=scripts)

    assert "install_scripts = true" in gateway.run("lock").stderr
    assert said(gateway) == "first" and not mark.exists()

    gateway.set_server("demo", install_scripts=True)
    assert said(gateway) == "first" and mark.exists()


def test_a_source_package_is_built_only_when_allowed(gateway, registry):
    mark, name = gateway.folder / "build-ran", "word-1.0.0-py3-none-any.whl"
    built = wheel("word", "1.0.0", {"word.py": "WORD = 'built'"})
    backend = f"""from pathlib import Path
Path({str(mark)!r}).touch()
def build_wheel(folder, *_, **__):
    Path(folder, {name!r}).write_bytes({built!r})
    return {name!r}
"""
    project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    registry.publish_source("word", "1.0.0", {"pyproject.toml": project, "backend.py": backend})
    gateway.set_server("demo", **Uvx(registry).server)

    failed = gateway.run("lock", status=None)
    assert failed.returncode and "word must be built" in failed.stderr and "install_scripts = true" in failed.stderr
    assert not mark.exists()

    gateway.set_server("demo", install_scripts=True)
    assert said(gateway) == "built"


def test_an_unknown_option_is_an_error_and_installs_nothing(gateway, registry):
    gateway.set_server("demo", command="npx", args=["--shell-auto-fallback", "demo"])
    failed = gateway.run("lock", status=None)
    assert failed.returncode and "npx --shell-auto-fallback" in failed.stderr and not registry.requests


@pytest.fixture
def script(gateway):
    folder = gateway.folder / "code"
    folder.mkdir()
    (folder / "server.py").write_text(PYTHON_SERVER.replace(", word", "").replace("word.WORD", "'first'") + "main()\n")
    return folder / "server.py"


def test_a_changed_script_starts_once_it_is_accepted(gateway, script):
    gateway.set_server("demo", command=sys.executable, args=["-u", script])
    assert said(gateway) == "first"
    script.write_text(script.read_text().replace("first", "second"))
    assert "server.py" in refusal(gateway)
    gateway.set_server("demo", args=["-u", script, "--another-argument"])
    assert "server.py" in refusal(gateway)

    gateway.run("lock", "--update", "demo")
    assert said(gateway) == "second"


def test_a_shim_is_resolved_so_that_it_works_confined(gateway, script):
    manager, shim = script.with_name("pyenv"), script.parent / "shims" / "python"
    shim.parent.mkdir()
    for file, line in ((manager, f"echo '{sys.executable}'"), (shim, f'exec "{manager}" exec "python" "$@"')):
        file.write_text(f"#!/bin/sh\n{line}\n")
        file.chmod(0o755)
    script.write_text("#!/usr/bin/env python\n" + script.read_text())
    script.chmod(0o755)
    gateway.set_server("demo", command=script, env={"PATH": str(shim.parent)})
    assert said(gateway) == "first"


def run_by_shell(gateway, script, shell):
    wrapper = script.with_name("run.sh")
    wrapper.write_text(f"exec '{sys.executable}' '{script}'\n")
    gateway.set_server("demo", command=shell, args=[wrapper], sandbox=False)
    assert said(gateway) == "first"


def test_an_update_of_the_systems_interpreter_is_only_noted(gateway, script):
    run_by_shell(gateway, script, "/bin/sh")
    # As if an earlier build had been pinned.
    lock, count = re.subn(r'blake3 = "\w+"', f'blake3 = "{"0" * 64}"', lock_file(gateway).read_text())
    assert count == 1
    lock_file(gateway).write_text(lock)

    assert said(gateway) == "first"
    status = gateway.run("status")
    assert "the system's interpreter" in status.stdout + status.stderr


def test_a_swapped_interpreter_of_the_users_is_changed_code(gateway, script):
    shell = Path(shutil.copy("/bin/sh", script.with_name("sh")))
    run_by_shell(gateway, script, shell)
    shell.write_bytes(shell.read_bytes() + b"\0")

    assert f"the interpreter {shell}" in refusal(gateway)
    assert said(another_machine(gateway, "other")) == "first"
    gateway.run("lock", "--update", "demo")
    assert said(gateway) == "first"
