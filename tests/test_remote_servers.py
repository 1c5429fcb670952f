"""Servers reached by URL: their reply styles, sessions, headers and outages."""

import pytest

from support.protocol import LEGACY, MODERN
from support.scripted.script import Script
from support.waiting import until

REMOTES = {
    "old-streamed": (LEGACY, "http"),
    "old-whole": (LEGACY, "http-json"),
    "old-sse": ("2024-11-05", "sse"),
    "new-streamed": (MODERN, "http"),
    "new-whole": (MODERN, "http-json"),
}


@pytest.fixture(params=REMOTES)
def script(request):
    return Script(*REMOTES[request.param])


def posts(server):
    return [note["headers"] for note in server.notes("http") if note["verb"] == "POST"]


def test_calls_work_in_every_reply_style(gateway, script, era):
    script.line_end = "\r\n"
    gateway.add_scripted(script=script)
    client = gateway.connect(era=era)

    calls = [client.start_call("one__echo", text=str(number)) for number in range(10)]

    assert [client.wait(call).text for call in calls] == [str(number) for number in range(10)]


def test_configured_headers_are_sent_and_the_callers_are_not(gateway, script, era):
    gateway.env["TICKETS_TOKEN"] = "upstream-secret"
    server = gateway.add_scripted(script=script, headers={"Authorization": "Bearer ${TICKETS_TOKEN}"})
    token = gateway.token()
    client = gateway.http_client(era, token=token)
    client.headers["Cookie"] = "callers-cookie"

    client.open().call("one__echo")

    assert {note["headers"]["authorization"] for note in server.notes("http")} == {"Bearer upstream-secret"}
    everything_seen = str(server.notes("http")) + "".join(message.raw for message in server.seen())
    assert token not in everything_seen and "callers-cookie" not in everything_seen
    assert "upstream-secret" not in gateway.run("status", status=None).stdout + str(gateway.log())


def test_an_old_server_is_sent_its_session_and_version(gateway, era):
    server = gateway.add_scripted(script=Script("2025-06-18", "http"))

    gateway.connect(era=era).call("one__echo")

    assert posts(server)[-1]["mcp-protocol-version"] == "2025-06-18" and posts(server)[-1]["mcp-session-id"]


def test_agents_do_not_share_a_session(gateway, era):
    server = gateway.add_scripted(script=Script(LEGACY, "http"))
    sessions = []

    for agent in ("alice", "bob"):
        gateway.connect("http", era, agent).call("one__echo")
        sessions.append(posts(server)[-1]["mcp-session-id"])

    assert sessions[0] != sessions[1]


@pytest.mark.parametrize("region", ["north", " Zürich "])
def test_a_new_server_is_sent_headers_that_match_the_renamed_call(gateway, transport, era, region):
    server = gateway.add_scripted(script=Script(MODERN, "http", tools=["locate", "検索"]))
    client = gateway.connect(transport, era)
    (renamed,) = client.tools().keys() - {"one__locate"}

    assert client.call(renamed).text == "one:検索"
    assert client.call("one__locate", region=region).text == region

    assert any("mcp-param-region" in headers and headers["mcp-name"] == "locate" for headers in posts(server))


def test_a_server_that_dies_fails_its_call_which_is_not_sent_again(gateway, script):
    server = gateway.add_scripted(script=script)
    client = gateway.connect()

    assert client.call("one__crash").failed
    server.start()

    until(lambda: not client.call("one__echo").failed, "the server to be used again")
    assert len(server.calls("crash")) == 1
    assert gateway.log()[0]["outcome"] in ("unknown", "error")


@pytest.mark.parametrize("server_transport", ["http", "http-json"])
def test_a_forgotten_session_is_replaced_unnoticed(gateway, server_transport):
    server = gateway.add_scripted(script=Script(LEGACY, server_transport))
    client = gateway.connect()
    client.call("one__echo")

    server.stop()
    server.start()

    assert client.call("one__count").text == "1"


def test_a_server_that_is_down_hides_no_other_and_joins_later(gateway, script):
    late = gateway.add_scripted("late", script)
    late.stop()
    gateway.add_scripted("one")
    client = gateway.connect()
    assert client.call("one__echo", text="hi").text == "hi" and "late__echo" not in client.tools()

    late.start()

    client.hear("notifications/tools/list_changed")
    assert client.call("late__echo", text="joined").text == "joined"


@pytest.mark.parametrize("server_transport", ["http", "http-json"])
@pytest.mark.parametrize("lines", [[], ["<html>Bad gateway</html>"], ['{"jsonrpc":"2.0","id":"other","result":{}}']])
def test_a_response_that_holds_no_reply_fails_its_call(gateway, server_era, server_transport, lines):
    server = gateway.add_scripted(script=Script(server_era, server_transport))
    client = gateway.connect()

    assert client.call("one__emit", lines=lines).failed

    assert client.call("one__echo", text="alive").text == "alive"
    assert len(server.calls("emit")) == 1


def test_an_old_server_may_do_without_sessions(gateway, era):
    gateway.add_scripted(script=Script(LEGACY, "http-json", sessionless=True))

    assert gateway.connect(era=era).call("one__echo", text="hi").text == "hi"


def test_a_redirect_within_the_server_is_followed(gateway, server_era):
    """Web frameworks answer a trailing slash so, and the official clients follow them."""
    server = gateway.add_scripted(script=Script(server_era, "http"))
    gateway.set_server("one", url=server.settings()["url"] + "/")

    assert gateway.connect().call("one__echo", text="hi").text == "hi"


def test_an_http_error_fails_one_call_and_is_not_retried(gateway, server_era):
    server = gateway.add_scripted(script=Script(server_era, "http"))
    client = gateway.connect()
    client.call("one__count")

    server.open_gate("outage")
    assert "503" in client.call("one__echo").complaint
    server.close_gate("outage")

    assert client.call("one__count").text == "2" and len(server.calls("echo")) == 1
