"""`tools`, `call`, `log`, wrapping a server with no config, and the built-in tool."""

import json
import re

import pytest

from support.gateway import ALLOW_ALL, BAD_USAGE, FAILED, REFUSED
from support.scripted.script import Script
from support.upstream import Upstream


def test_tools_lists_what_the_agent_can_call(gateway):
    gateway.configure(rules=[ALLOW_ALL, {"agents": ["intern"], "tools": ["one__b"], "decision": "deny"}])
    gateway.add_scripted(script=Script(tools=["a", "b"]))

    assert [tool["name"] for tool in gateway.records("tools")] == ["one__a", "one__b"]
    assert [tool["name"] for tool in gateway.records("--agent", "intern", "tools")] == ["one__a"]
    assert "one__a" in gateway.run("tools").stdout


def test_call_prints_the_result_and_its_exit_status_says_how_it_went(gateway):
    gateway.configure(rules=[ALLOW_ALL, {"tools": ["one__crash"], "decision": "deny"}])
    gateway.add_scripted()

    assert gateway.call("one__echo", {"text": "hello"}).stdout == "hello\n"
    gateway.call("one__strict", {}, status=FAILED)
    gateway.call("one__fail", {}, status=FAILED)
    gateway.call("one__crash", {}, status=REFUSED)
    assert [entry["outcome"] for entry in gateway.log()] == ["ok", "error", "error", "not_run"]
    gateway.call("one__nothing", {}, status=BAD_USAGE)
    gateway.run("call", "one__echo", "{not json", status=BAD_USAGE)


def test_call_is_bound_by_a_token_it_is_given(gateway):
    gateway.add_scripted()
    token = gateway.token("holder", ("--tools", "one__echo"))

    gateway.run("call", "one__echo", "--token", token)
    gateway.run("call", "one__count", "--token", token, status=REFUSED)
    gateway.run("call", "one__echo", "--token", "made-up", status=REFUSED)

    assert gateway.log()[0]["agent"] == "holder"


def test_the_log_is_newest_last_and_readable(gateway):
    gateway.add_scripted()
    client = gateway.connect(agent="alice")
    receipts = [client.call("one__echo", path=f"/notes/{number}.txt").receipt for number in range(3)]

    assert [entry["id"] for entry in gateway.records("log", "--limit", "2")] == receipts[1:]
    assert {"id", "time", "agent", "tool", "arguments", "decision", "outcome", "reason"} <= gateway.log()[0].keys()
    assert re.search(r"alice.*one__echo.*/notes/2\.txt", gateway.run("log").stdout.splitlines()[-1])
    assert "/notes/1.txt" in gateway.run("log", "show", receipts[1]).stdout
    assert gateway.run("log", "show", "no-such-receipt", status=None).returncode in (FAILED, BAD_USAGE)


def test_the_log_does_not_pass_control_characters_to_the_terminal(gateway):
    gateway.add_scripted()
    client = gateway.connect()
    client.call("one__echo", path="\x1b[2J\nforged line\x9b")
    client.call("\x1b[2J\nforged line")

    shown = gateway.run("log").stdout + gateway.run("log", "show", gateway.log()[0]["id"]).stdout

    assert not re.search(r"[\x1b\x9b]|^forged line", shown, re.MULTILINE)


def test_follow_prints_calls_as_other_processes_make_them(gateway):
    gateway.add_scripted()
    client = gateway.connect()
    earlier = client.call("one__echo").receipt
    follower = gateway.spawn("--json", "log", "--follow").process
    assert json.loads(follower.stdout.readline())["id"] == earlier

    later = client.call("one__echo").receipt

    assert json.loads(follower.stdout.readline())["id"] == later


def test_a_wrapped_server_keeps_its_names_and_is_receipted(gateway, era):
    gateway.config_file.unlink()
    del gateway.env["COUNTERFOIL_CONFIG"]
    server = Upstream(gateway.folder / "wrapped", Script())
    client = gateway.stdio_client(era, options=("--", *server.command)).open()

    reply = client.call("echo", text="hi")

    assert reply.text == "hi" and [entry["id"] for entry in gateway.log()] == [reply.receipt]
    assert not client.request("prompts/get", {"name": "greet"}).failed
    assert "confined" in gateway.servings[-1].stderr


@pytest.mark.parametrize("way_out", ["../secret.txt", "door/secret.txt", "{folder}/secret.txt"])
def test_context_read_stays_inside_its_roots(gateway, way_out):
    docs = gateway.folder / "docs"
    docs.mkdir()
    (docs / "guide.txt").write_text("start here")
    (docs / "door").symlink_to(gateway.folder)
    (gateway.folder / "secret.txt").write_text("confidential")
    assert "context__read" not in gateway.run("tools").stdout
    gateway.configure(context={"roots": ["docs"]})
    client = gateway.connect()

    refusal = client.call("context__read", path=str(docs / way_out.format(folder=gateway.folder)))

    assert refusal.failed and "confidential" not in refusal.raw
    assert "start here" in client.call("context__read", path=str(docs / "guide.txt")).text


def test_the_log_can_be_filtered(gateway):
    gateway.configure(rules=[ALLOW_ALL, {"tools": ["one__crash"], "decision": "deny"}])
    gateway.add_scripted("one")
    gateway.add_scripted("two")
    alice, bob = (gateway.connect(agent=agent) for agent in ("alice", "bob"))
    calls = [alice.call("one__echo", text="needle"), alice.call("one__crash"), bob.call("two__strict")]
    echoed, denied, failed = (reply.receipt for reply in calls)
    expected = {
        ("--agent", "alice"): [echoed, denied],
        ("--tool", "*__echo", "--limit", "1"): [echoed],
        ("--server", "two"): [failed],
        ("--decision", "deny"): [denied],
        ("--outcome", "error"): [failed],
        ("--grep", "needle"): [echoed],
        ("--since", "1h"): [echoed, denied, failed],
        ("--until", "1h"): [],
    }

    assert {options: [entry["id"] for entry in gateway.records("log", *options)] for options in expected} == expected
