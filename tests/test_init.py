"""`init`: what it asks, what it grants, and that what worked before works after it."""

import json
import os
import pty
import stat
import subprocess

import pytest

from support.gateway import BAD_USAGE, FAILED, WAITING
from support.installed import BINARY, NODE, NODE_BIN, VENV_BIN
from support.oauth_server import Authority, ProtectedServer
from support.scripted.script import Script
from support.upstream import Upstream
from support.user import User
from support.waiting import PATIENCE

REGISTRY_SETTINGS = ("NPM_CONFIG_", "UV_", "SSL_CERT_", "NODE_EXTRA_CA_CERTS")


@pytest.fixture
def user(gateway):
    user = User(gateway)
    gateway.env["PATH"] = os.pathsep.join(map(str, [VENV_BIN, NODE.parent, NODE_BIN, gateway.env["PATH"]]))
    yield user
    user.close()


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder.parent)}
    return subprocess.run(["git", "-C", folder, *arguments], env=env, check=True, capture_output=True, text=True).stdout


def test_a_git_server_keeps_the_ignore_file_and_a_worktrees_history(user):
    project, tree = user.home / "project", user.home / "tree"
    project.mkdir()
    (user.home / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = t@example.com\n[core]\nexcludesFile = ~/ignored\n"
    )
    (user.home / "ignored").write_text(".env\n")
    git(project, "init")
    git(project, "commit", "--allow-empty", "--message", "First")
    git(project, "worktree", "add", tree)
    for name in (".env", "code.txt"):
        (tree / name).write_text(name)
    user.give("claude-desktop", {"git": {"command": "mcp-server-git", "args": ["--repository", str(tree)]}})
    user.init()

    client = user.launch(user.entries("claude-desktop")["counterfoil"])

    assert not client.call("git__git_add", repo_path=str(tree), files=["."]).failed
    assert git(tree, "diff", "--staged", "--name-only") == "code.txt\n"


def test_the_plan_marks_a_whole_home_folder_and_a_namesake(user):
    user.give("claude-desktop", {"files": {"command": "mcp-server-filesystem", "args": [str(user.home)]}})
    said = user.init()
    assert "! files" in said and "your whole home folder" in said

    (user.home / "notes").mkdir()
    user.give("cursor", {"files": {"command": "mcp-server-filesystem", "args": [str(user.home / "notes")]}})
    said = user.init()
    assert "! files-cursor" in said and "its rules do not cover this one" in said


def test_a_new_user_needs_init_one_rule_and_log(user, gateway):
    notes, project = user.home / "my nötes", user.home / "project"
    for file in (notes / "shared" / "plan.txt", notes / "diary.txt", project / "code.txt"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"in {file.name}")
    (user.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    git(project, "init")
    git(project, "add", ".")
    files = {"command": "mcp-server-filesystem", "args": ["~/my nötes"]}
    repository = {"command": "mcp-server-git", "args": ["--repository", str(project)]}
    user.give("claude-desktop", {"files": files, "git": repository})

    said = user.init()
    assert "reads and writes ~/my nötes; no network" in said
    assert "every file ever committed" in said
    assert user.config["servers"]["files"]["sandbox"] == {"read": [], "write": [str(notes)], "network": []}
    assert "files" in user.config_file.with_suffix(".lock").read_text()

    client = user.launch(user.entries("claude-desktop")["counterfoil"])
    assert client.call("files__read_text_file", path=str(notes / "diary.txt")).text == "in diary.txt"
    assert not client.call("files__write_file", path=str(notes / "new.txt"), content="new").failed
    assert not client.call("git__git_commit", repo_path=str(project), message="First").failed
    assert git(project, "log", "--format=%an %s") == "Test First\n"

    reads = 'name = "files: reads"\n'
    user.config_file.write_text(
        user.config_file.read_text().replace(reads, f'{reads}args.path.under = "~/my nötes/shared"\n')
    )
    gateway.call("files__read_text_file", {"path": str(notes / "shared" / "plan.txt")})
    gateway.call("files__read_text_file", {"path": str(notes / "diary.txt")}, status=WAITING)
    assert [(entry["agent"], entry["outcome"]) for entry in gateway.log()] == [
        *[("claude-desktop", "ok")] * 3,
        ("local", "ok"),
        ("local", "not_run"),
    ]


def test_the_reference_servers_work_from_npx_and_uvx_and_memories_are_kept(user, gateway):
    gateway.env |= {name: value for name, value in os.environ.items() if name.upper().startswith(REGISTRY_SETTINGS)}
    old = user.home / ".npm/_npx/0123/node_modules/@modelcontextprotocol/server-memory/dist/memory.jsonl"
    old.parent.mkdir(parents=True)
    old.write_text('{"type":"entity","name":"kept","entityType":"note","observations":[]}')
    servers = {
        "memory": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory"]},
        "everything": {"command": "mcp-server-everything"},
        "time": {"command": "python", "args": ["-m", "mcp_server_time"]},
        "fetch": {"command": "uvx", "args": ["mcp-server-fetch"]},
    }
    user.give("cursor", servers)
    said = user.init()
    assert list(user.entries("cursor")) == ["counterfoil"], said

    config = user.config["servers"]
    assert {name for name in config if config[name]["sandbox"]["network"]} == {"everything", "fetch"}
    assert "read_only" not in config["fetch"]
    assert "get-env" not in config["everything"]["read_only"]
    client = user.launch(user.entries("cursor")["counterfoil"])
    assert {f"{name}__{tool}" for name in config for tool in config[name].get("read_only", [])} < set(client.tools())
    assert "fetch__fetch" in client.tools()
    entity = {"name": "added", "entityType": "note", "observations": []}
    assert not client.call("memory__create_entities", entities=[entity]).failed
    graph = json.loads(client.call("memory__read_graph").text)
    assert [entity["name"] for entity in graph["entities"]] == ["kept", "added"]
    assert "UTC" in client.call("time__get_current_time", timezone="UTC").text


def test_nothing_changes_without_a_terminal_to_ask_on(user, gateway):
    user.give("cursor", {"one": user.scripted()})
    before = user.snapshot()
    done = gateway.run("init", status=BAD_USAGE)
    assert "! one" in done.stdout
    assert "network = true" in done.stdout
    assert "--yes" in done.stderr
    assert user.snapshot() == before
    assert not gateway.state.exists()


@pytest.mark.parametrize(("answer", "status", "entry"), [(b"\n", FAILED, "one"), (b"y\n", 0, "counterfoil")])
def test_it_asks_on_a_terminal(user, gateway, answer, status, entry):
    user.give("cursor", {"one": user.scripted()})
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    done = subprocess.run([BINARY, "init"], env=gateway.env, stdin=terminal, capture_output=True, timeout=PATIENCE)
    os.close(keyboard)
    os.close(terminal)
    assert b"Go ahead?" in done.stderr
    assert (done.returncode, list(user.entries("cursor"))) == (status, [entry])


def test_each_client_keeps_exactly_the_tools_that_it_had(user):
    shared, script = user.scripted("shared"), Script(tools=["mine"])
    user.give("cursor", {"shared": shared, "My Server": user.scripted("a", script)})
    user.give("gemini", {"same": {**shared, "includeTools": ["echo"]}, "My Server": user.scripted("b", script)})
    user.init()
    assert list(user.config["servers"]) == ["shared", "My-Server", "My-Server-gemini"]
    assert user.tools("cursor") == {"shared__echo", "shared__other", "My-Server__mine"}
    assert user.tools("gemini") == {"shared__echo", "My-Server-gemini__mine"}

    client = user.launch(user.entries("cursor")["counterfoil"])
    assert not client.request("resources/read", {"uri": "memo://shared/greeting"}).failed
    assert not client.request("prompts/get", {"name": "shared__greet"}).failed
    assert client.request("prompts/get", {"name": "My-Server-gemini__greet"}).failed


def test_a_second_run_changes_nothing_and_a_later_one_picks_up_what_is_new(user):
    one, two = user.scripted("one"), user.scripted("two")
    user.give("cursor", {"one": one})
    user.give("windsurf", {"two": two})
    user.init()
    after = user.snapshot()
    assert "Nothing to move" in user.init()
    assert user.snapshot() == after

    three = user.scripted("three", Script(tools=["new"]))
    user.init("--from", user.give("cursor", {**user.entries("cursor"), "two": two, "three": three}))
    assert list(user.entries("cursor")) == ["counterfoil"]
    assert list(user.config["servers"]) == ["one", "two", "three"]
    assert user.tools("cursor") == {"one__echo", "one__other", "two__echo", "two__other", "three__new"}
    assert user.tools("windsurf") == {"two__echo", "two__other"}


@pytest.mark.parametrize("rules", ["[[rules]] # all\r\ndecision = 'allow'", "# all\r\nrules = [{decision = 'allow'}]"])
def test_an_existing_config_is_added_to_and_gives_a_client_nothing_new(user, rules):
    mine = user.scripted("mine")
    table = f"[servers.one]  # mine\r\ncommand = '{mine['command']}'\r\nargs = {mine['args']}\r\nsandbox = false\r\n"
    user.config_file.parent.mkdir(parents=True)
    user.config_file.write_bytes(f"\ufeff{rules}\r\n\r\n{table}".encode())
    user.give("cursor", {"one": user.scripted("theirs", Script(tools=["theirs"]))})
    user.init()
    written = user.config_file.read_bytes().decode()
    assert written.startswith("\ufeff")
    assert table in written
    assert "# all\r\n" in written
    assert user.tools("cursor") == {"one-cursor__theirs"}
    assert user.tools("local") == {"one-cursor__theirs", "one__echo", "one__other"}


def test_secrets_move_to_private_files_and_still_reach_their_servers(user, gateway, request):
    remote = Upstream(gateway.folder / "remote", Script(transport="http"))
    request.addfinalizer(remote.stop)
    local = user.scripted()
    local["env"] = {"API_TOKEN": "hush-env", "LEVEL": "${literal}"}
    check = 'test "$API_TOKEN $LEVEL $1 $2" = "$(cat "$3")" && exec "$4" "$5" "$6"'
    (user.home / "expected").write_text("hush-env ${literal} --api-key hush-arg")
    args = ["-c", check, "sh", "--api-key", "hush-arg", str(user.home / "expected"), local["command"], *local["args"]]
    url = remote.settings()["url"] + "?api_key=hush-url"
    servers = {
        "local": {"command": "ssh", "args": args, "env": local["env"]},
        "remote": {"url": url, "headers": {"Authorization": "Bearer hush-header"}},
    }
    # A shell under the name of a program that is never confined, so that it can start the real server.
    (user.home / "ssh").symlink_to("/bin/sh")
    servers["local"]["command"] = str(user.home / "ssh")
    user.give("zed", servers)

    said = user.init()
    assert "! local" in said
    assert user.config["servers"]["local"]["sandbox"] is False
    (user.home / "expected").rename(gateway.folder / "expected")
    assert not [path for path, content in user.snapshot().items() if b"hush" in content]
    (gateway.folder / "expected").rename(user.home / "expected")
    assert "hush" not in said
    holders = [path for path in gateway.state.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in holders] == [0o600] * 5

    client = user.launch(user.entries("zed")["counterfoil"])
    assert [client.call(f"{name}__echo", text="hi").text for name in servers] == ["hi", "hi"]
    last = remote.notes("http")[-1]
    assert (last["path"], last["headers"]["authorization"]) == ("/mcp?api_key=hush-url", "Bearer hush-header")


def test_what_cannot_move_stays_with_its_reason(user, gateway, request):
    authority = Authority()
    request.addfinalizer(authority.stop)
    protected = ProtectedServer(authority)
    request.addfinalizer(protected.stop)
    good, dying = user.scripted(), user.scripted("dying", Script(dies_saying="bad key hush-now"))
    staying = {
        "${input:key}": {**good, "env": {"KEY": "${input:key}"}},
        "open project": {**good, "cwd": "${workspaceFolder}"},
        "turned off": {**good, "disabled": True},
        "envFile": {**good, "envFile": "/nowhere/.env"},
        "not found": {"command": "no-such-program"},
        "relative": {"command": "node", "args": ["./server.js"]},
        "not a list": {"command": "node", "args": "server.js"},
        "bad key": {**dying, "env": {"KEY": "hush-now"}},
        "counterfoil login": {"type": "http", "url": protected.url},
    }
    user.give("vscode", {"good": good, **staying})
    projects = {"/work": {"mcpServers": {"only for the project": good}}}
    untouched = user.give("claude-code", {"restricts": good}, projects=projects).read_bytes()
    (user.home / ".claude").mkdir()
    (user.home / ".claude" / "settings.json").write_text('{"permissions": {"deny": ["mcp__restricts__other"]}}')

    reasons = {record["entry"]: record["reason"] for record in gateway.records("init", "--yes")}
    assert reasons.pop("good") is None
    assert len(reasons) == len(staying) + 2
    assert [name for name, reason in reasons.items() if name not in reason or "hush" in reason] == []
    assert {name: entry for name, entry in user.entries("vscode").items() if name != "counterfoil"} == staying
    assert user.file("claude-code").read_bytes() == untouched
    assert list(user.config["servers"]) == ["good"]
    assert list(gateway.state.glob("secrets/*")) == []


def test_a_project_is_imported_only_when_it_is_named(user, gateway):
    file = user.home / "app" / ".vscode" / "mcp.json"
    file.parent.mkdir(parents=True)
    entry = {"command": "mcp-server-filesystem", "args": ["${workspaceFolder}"]}
    file.write_text(json.dumps({"servers": {"files": entry}}))
    done = subprocess.run([BINARY, "init", "--yes"], env=gateway.env, cwd=user.home / "app", capture_output=True)
    assert b"Found no MCP servers" in done.stdout

    user.init("--from", "app/.vscode/mcp.json")
    assert user.config["servers"]["files"]["sandbox"]["write"] == [str(user.home / "app")]
    assert json.loads(file.read_text())["servers"]["counterfoil-app"]["args"][-2:] == ["--agent", "vscode-app"]
