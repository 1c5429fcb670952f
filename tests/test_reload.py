"""An edit of the config takes effect without a restart, unless it is broken."""

import json

from support.gateway import ALLOW_ALL
from support.waiting import until

TOOLS_CHANGED = "notifications/tools/list_changed"
DENY_ECHO = {"tools": ["one__echo"], "decision": "deny"}


def watching(gateway, transport, era):
    client = gateway.connect(transport, era)
    client.tools()
    client.watch_lists()
    return client


def test_a_new_server_is_announced_and_others_keep_running(gateway, transport, era):
    gateway.add_scripted("one")
    client = watching(gateway, transport, era)
    client.call("one__count")

    gateway.add_scripted("two")

    client.hear(TOOLS_CHANGED)
    until(lambda: "two__echo" in client.tools(), "the new server")
    assert [client.call(tool).text for tool in ("one__count", "two__count")] == ["2", "1"]


def test_a_removed_server_is_withdrawn_and_ended(gateway, transport, era):
    server = gateway.add_scripted()
    client = watching(gateway, transport, era)
    client.call("one__echo")

    gateway.configure(servers={})

    client.hear(TOOLS_CHANGED)
    assert client.tools() == {} and client.call("one__echo").failed
    until(lambda: not server.running(), "the server to end")


def test_a_new_rule_applies_at_once_and_spares_open_calls(gateway, transport, era):
    server = gateway.add_scripted()
    client = watching(gateway, transport, era)
    call = client.start_call("one__hold", text="open")
    server.await_calls("hold")

    gateway.configure(rules=[ALLOW_ALL, DENY_ECHO])

    client.hear(TOOLS_CHANGED)
    assert "one__echo" not in client.tools() and client.call("one__echo").failed
    server.open_gate()
    assert client.wait(call).text == "open"


def test_a_changed_server_is_restarted(gateway):
    gateway.add_scripted(env={"MODE": "before"}, pin=False)
    client = gateway.connect()
    client.call("one__echo")

    gateway.set_server("one", env={"MODE": "after"})

    def restarted():
        reply = client.call("one__whoami")
        return not reply.failed and json.loads(reply.text)["env"]["MODE"] == "after"

    until(restarted, "the restart")


def test_an_edit_in_place_is_noticed_too(gateway):
    gateway.add_scripted()
    client = gateway.connect()
    client.tools()

    with gateway.config_file.open("a") as config:
        config.write('[[rules]]\ntools = ["one__echo"]\ndecision = "deny"\n')

    until(lambda: "one__echo" not in client.tools(), "the new rule")


def test_a_broken_edit_keeps_the_running_config_and_says_why(gateway, transport):
    gateway.add_scripted()
    client = gateway.connect(transport)
    client.call("one__count")

    gateway.configure(rules=[{"tools": ["*"], "decison": "deny"}])

    until(lambda: "decison" in gateway.servings[-1].stderr, "the complaint")
    assert client.call("one__count").text == "2"
    gateway.configure(rules=[ALLOW_ALL, DENY_ECHO])
    until(lambda: "one__echo" not in client.tools(), "the mended config")
