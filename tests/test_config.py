"""Where the config is found, and how its mistakes are reported."""

import pytest

from support.gateway import BAD_USAGE

# A config whose third line is wrong, and what the complaint must mention.
MISTAKES = {
    "unknown-key": ('[servers.a]\ncommand = "true"\nagrs = []', ["agrs", "args"]),
    "unknown-top-level-key": ('\n\ndefualt = "deny"', ["defualt", "default"]),
    "unknown-constraint": ('[[rules]]\ndecision = "allow"\nargs = { path = { undr = "/" } }', ["undr", "under"]),
    "unknown-limit": ("[limits]\n\nmessage_byte = 1", ["message_byte", "message_bytes"]),
    "bad-syntax": ('[servers.a]\n\ncommand = "true', []),
    "wrong-type": ('[servers.a]\ncommand = "true"\nargs = 7', []),
    "allow-by-default": ('\n\ndefault = "allow"', ["ask", "deny"]),
    "unknown-decision": ('[[rules]]\ntools = ["*"]\ndecision = "permit"', ["permit", "allow"]),
    "bad-regex": ('[[rules]]\ndecision = "allow"\nargs = { a = { regex = "(" } }', []),
    "bad-glob": ('[[rules]]\ndecision = "allow"\ntools = ["["]', []),
    "bad-duration": ('[limits]\n\ncall_timeout = "soon"', ["soon"]),
    "bad-url": ('[servers.a]\n\nurl = "not a url"', []),
    "unset-variable": ('[servers.a]\n\ncommand = "${NOT_SET_ANYWHERE}"', ["NOT_SET_ANYWHERE"]),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_shown_with_its_line(gateway, mistake):
    text, mentions = MISTAKES[mistake]
    gateway.config_file.write_text(text + "\n")

    done = gateway.run("tools", status=BAD_USAGE)

    assert done.stdout == ""
    for expected in ("counterfoil.toml:3", text.split("\n")[2], *mentions):
        assert expected in done.stderr


@pytest.mark.parametrize("server", [{}, {"command": "true", "url": "http://127.0.0.1/mcp"}])
def test_a_server_needs_either_a_command_or_a_url(gateway, server):
    gateway.set_server("a", **server)

    complaint = gateway.run("tools", status=BAD_USAGE).stderr

    assert "command" in complaint and "url" in complaint


def test_a_named_config_must_exist(gateway):
    assert "nowhere.toml" in gateway.run("--config", "nowhere.toml", "tools", status=BAD_USAGE).stderr


def test_the_option_outranks_the_variable(gateway):
    gateway.add_scripted()
    other = gateway.config_file.rename(gateway.folder / "other.toml")
    gateway.config_file.write_text("not a config")

    assert "one__echo" in gateway.run("--config", other, "tools").stdout


def test_a_config_in_the_working_folder_is_never_picked_up(gateway):
    server = gateway.add_scripted()
    del gateway.env["COUNTERFOIL_CONFIG"]
    gateway.config_file.rename(gateway.folder / "home" / "counterfoil.toml")

    gateway.run("tools", status=None)

    assert server.starts() == 0


def test_the_users_own_folders_are_the_default(gateway):
    gateway.add_scripted()
    del gateway.env["COUNTERFOIL_CONFIG"], gateway.env["COUNTERFOIL_HOME"]
    home = gateway.folder / "home"
    (home / ".config" / "counterfoil").mkdir(parents=True)
    gateway.config_file.rename(home / ".config" / "counterfoil" / "counterfoil.toml")

    gateway.call("one__echo", {})

    assert len(list(home.rglob("store.db"))) == 1


def test_the_state_is_private_to_the_user(gateway):
    gateway.add_scripted()

    gateway.connect("http").call("one__echo")

    assert gateway.state.stat().st_mode & 0o077 == 0
