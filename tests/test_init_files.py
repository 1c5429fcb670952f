"""`init` and the clients' files: each client's shape, as people really save it, there and back."""

import json
import stat
import tomllib

import pytest

from support.gateway import BAD_USAGE, FAILED
from support.installed import BINARY
from support.scripted.script import Script
from support.user import CLIENTS, User
from support.waiting import until

MESSY_JSON = """// Mes réglages
{
\t"theme": "dunkel \\u00e4", /* kept */ "size": 1.50,
\t"mcpServers": {
\t\t// the one that moves
\t\t"naïve server": {
\t\t\t"command": COMMAND, // inside
\t\t\t"args": ARGS,
\t\t\t"env": null,
\t\t},
\t\t"gone": null,
\t\t"off":   {"command": "x", "disabled": true,}, // stays
\t},
}"""

MESSY_TOML = """# Mes réglages
model   = 'o3'  # kept

# the one that moves
[mcp_servers."naïve server"]
command = COMMAND  # inside
args = ARGS

[mcp_servers.off]
command   = "x"
enabled = false # stays

[mcp_servers."naïve server".env]
LEVEL = "debug"

[tui]
size = 1.50
"""


@pytest.fixture
def user(gateway):
    user = User(gateway)
    yield user
    user.close()


def fill(template, entry):
    return template.replace("COMMAND", json.dumps(entry["command"])).replace("ARGS", json.dumps(entry["args"]))


def test_all_eight_clients_are_found_and_get_an_entry_in_their_own_shape(user, gateway):
    server = user.scripted(script=Script(tools=["whoami"]))
    spellings = {"claude-code": "${GREETING}", "gemini": "$GREETING"}
    spellings |= dict.fromkeys(["cursor", "vscode", "windsurf"], "${env:GREETING}")
    for client, spelling in spellings.items():
        user.give(client, {"one": {**server, "env": {"GREETING": spelling}}})
    user.give("claude-desktop", {"plain": server})
    user.give("zed", {"plain": {"source": "custom", "command": {"path": server["command"], "args": server["args"]}}})
    codex = "[mcp_servers.one]\ncommand = COMMAND\nargs = ARGS\nenv_vars = ['GREETING']\ntool_timeout_sec = 300\n"
    user.write("codex", fill(codex, server))
    before = user.snapshot()

    user.init()
    assert list(user.config["servers"]) == ["plain", "one"]
    state = {"COUNTERFOIL_HOME": str(gateway.state)}
    particular = {
        "claude-code": {"type": "stdio", "env": {**state, "GREETING": "${GREETING}"}},
        "cursor": {"env": {**state, "GREETING": "${env:GREETING}"}},
        "vscode": {"type": "stdio", "env": {**state, "GREETING": "${env:GREETING}"}},
        "codex": {"env_vars": ["GREETING"], "tool_timeout_sec": 300},
        "gemini": {"env": {**state, "GREETING": "${GREETING}"}},
        "windsurf": {"env": {**state, "GREETING": "${env:GREETING}"}},
        "zed": {"source": "custom"},
    }
    for client in CLIENTS:
        args = ["serve", "--config", str(user.config_file), "--agent", client]
        expected = {"command": str(BINARY), "args": args, "env": state, **particular.get(client, {})}
        assert user.entries(client) == {"counterfoil": expected}

    with_variable = user.launch(user.entries("codex")["counterfoil"], GREETING="hello")
    assert json.loads(with_variable.call("one__whoami").text)["env"]["GREETING"] == "hello"
    assert list(user.launch(user.entries("zed")["counterfoil"]).tools()) == ["plain__whoami"]

    gateway.run("init", "--undo")
    assert before.items() < user.snapshot().items()


@pytest.mark.parametrize(
    ("client", "template", "line_end", "encoding"),
    [
        ("cursor", MESSY_JSON, "\n", "utf-8"),
        ("cursor", MESSY_JSON, "\r\n", "utf-8-sig"),
        ("cursor", MESSY_JSON, "\r\n", "utf-16"),
        ("codex", MESSY_TOML, "\n", "utf-8"),
        ("codex", MESSY_TOML, "\r\n", "utf-8-sig"),
    ],
    ids=["json", "json-windows", "json-utf-16", "toml", "toml-windows"],
)
def test_only_the_entries_that_move_change(user, gateway, client, template, line_end, encoding):
    original = fill(template, user.scripted("a földer")).replace("\n", line_end)
    real = user.write(client, original.encode(encoding)).rename(user.home / "dotfile")
    user.file(client).symlink_to(real)
    real.chmod(0o640)

    user.init()
    assert user.tools(client) == {"na-ve-server__echo", "na-ve-server__other"}
    assert user.file(client).is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    edited = real.read_bytes().decode(encoding)
    assert edited.encode(encoding) == real.read_bytes()
    assert edited.count("\n") == edited.count(line_end)
    moved = ("naïve", "# inside", "// inside", "földer", "f\\u00f6lder", '"env": null', "LEVEL")
    kept = [line for line in original.splitlines(True) if line.strip() and not any(it in line for it in moved)]
    assert [line for line in edited.splitlines(True) if line in kept] == kept
    assert "naïve" not in edited

    gateway.run("init", "--undo")
    assert real.read_bytes() == original.encode(encoding)
    assert "Nothing to undo" in gateway.run("init", "--undo").stdout


@pytest.mark.parametrize(
    "layout",
    [
        "[mcp_servers]\none = { command = COMMAND, args = ARGS }\n",
        "[mcp_servers]\none.command = COMMAND\none.args = ARGS",
        "[mcp_servers.one]  # mine\ncommand = COMMAND\nargs = ARGS\n[mcp_servers.one.env]\nA = 'b'\n",
    ],
)
def test_undo_keeps_later_edits_to_toml_however_it_is_laid_out(user, gateway, layout):
    file = user.write("codex", fill(layout, user.scripted()))
    servers = user.entries("codex")
    user.init()
    assert list(user.entries("codex")) == ["counterfoil"]
    file.write_text("model = 'o3'\n" + file.read_text())
    gateway.run("init", "--undo")
    assert tomllib.loads(file.read_text()) == {"model": "o3", "mcp_servers": servers}


def test_undo_keeps_later_edits_and_loses_nothing(user, gateway):
    one, two, three = (user.scripted(name) for name in ("one", "two", "three"))
    user.give("claude-code", {"one": one, "two": two})
    user.init()
    user.give("claude-code", {**user.entries("claude-code"), "three": three}, starts=1)
    user.init()
    file = user.give("claude-code", {**user.entries("claude-code"), "two": {"command": "newer"}}, starts=2)

    said = gateway.run("init", "--undo").stdout
    servers = {"one": one, "two": {"command": "newer"}, "three": three}
    assert json.loads(file.read_text()) == {"mcpServers": servers, "starts": 2}
    (backup,) = gateway.state.glob("backups/*/before")
    assert str(backup) in said
    assert json.loads(backup.read_text())["mcpServers"]["two"] == two

    user.init()
    assert list(user.config["servers"]) == ["one", "two", "three"]
    assert user.tools("claude-code") == {f"{name}__{tool}" for name in ("one", "three") for tool in ("echo", "other")}


def test_a_broken_file_is_named_without_being_quoted_and_holds_up_no_other(user):
    broken = user.write("codex", '[mcp_servers.one]\nenv = { KEY = "hush }\n')
    user.write("zed", '{"context_servers": {\n"one": {"env": "hush"')
    user.write("gemini", "")
    user.give("cursor", {"one": user.scripted()})
    assert "line 2" in user.init("--from", broken, "--from", user.file("cursor"), status=BAD_USAGE)
    assert list(user.entries("cursor")) == ["one"]

    said = user.init(status=FAILED)
    assert "~/.codex/config.toml" in said
    assert "~/.config/zed/settings.json" in said
    assert "hush" not in said
    assert list(user.entries("cursor")) == ["counterfoil"]


def test_a_killed_init_leaves_the_client_as_it_was_and_can_be_run_again(user, gateway):
    fast = {**user.scripted("fast"), "env": {"TOKEN": "hush-now"}}
    file = user.give("cursor", {"fast": fast, "slow": user.scripted("slow", Script(tools=["echo"], waits_for="gate"))})
    before, slow = file.read_bytes(), gateway.folder / "servers" / "slow"
    running = gateway.spawn("init", "--yes")
    until(lambda: list((slow / "instances").iterdir()), "the slow server's start")
    assert "another `counterfoil init` is running" in user.init(status=FAILED)
    running.kill()
    assert file.read_bytes() == before

    (slow / "gates" / "gate").touch()
    user.init()
    assert user.tools("cursor") == {"fast__echo", "fast__other", "slow__echo"}


def test_a_client_that_writes_its_file_meanwhile_loses_nothing(user, gateway):
    servers = {"slow": user.scripted("slow", Script(waits_for="gate"))}
    file, slow = user.give("claude-code", servers, starts=1), gateway.folder / "servers" / "slow"
    running = gateway.spawn("init", "--yes")
    until(lambda: list((slow / "instances").iterdir()), "the slow server's start")
    user.give("claude-code", servers, starts=2)
    (slow / "gates" / "gate").touch()
    assert running.process.wait(10) == 0
    assert json.loads(file.read_text())["starts"] == 2
    assert list(user.entries("claude-code")) == ["counterfoil"]
