"""Each limit can be set; past it comes a refusal that names it, and the connection lives on."""

from support.client import INFO
from support.gateway import EVERYTHING
from support.http_client import fetch
from support.protocol import LEGACY, MODERN
from support.scripted.script import Script
from support.waiting import until


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def assert_alive(client):
    assert client.call("one__echo", text="alive").text == "alive"


def test_message_size(gateway, transport, era):
    gateway.configure(limits={"message_bytes": 50_000})
    server = gateway.add_scripted()
    client = gateway.connect(transport, era)

    refusal = client.call_verbatim("one__echo", '{"text":"' + "x" * 60_000 + '"}')

    assert "message_bytes" in refusal.complaint and server.calls() == []
    assert len(client.call("one__echo", text="x" * 40_000).text) == 40_000


def test_an_oversized_line_is_not_held_in_memory(gateway):
    gateway.configure(limits={"message_bytes": 50_000})
    gateway.add_scripted()
    client = gateway.connect()
    assert_alive(client)
    before = gateway.servings[-1].peak_memory()

    assert "message_bytes" in client.provoke(b"x" * 64 * 2**20).complaint

    assert_alive(client)
    assert gateway.servings[-1].peak_memory() - before < 24 * 2**20


def test_the_default_message_size_is_64_mebibytes(gateway, transport):
    gateway.add_scripted()
    client = gateway.connect(transport)
    ping = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'

    assert client.provoke(ping.rjust(63 * 2**20)).result == {}
    assert "message_bytes" in client.provoke(ping.rjust(64 * 2**20 + 1)).complaint


def test_an_oversized_result(route):
    route.gateway.configure(limits={"message_bytes": 50_000})
    client, _ = route.open()

    assert "message_bytes" in client.call("one__bulk", size=200_000).complaint

    assert_alive(client)


def test_argument_depth(gateway, transport):
    gateway.configure(limits={"argument_depth": 5})
    gateway.add_scripted()
    client = gateway.connect(transport)

    assert "argument_depth" in client.call_verbatim("one__echo", nested(6)).complaint
    assert not client.call_verbatim("one__echo", nested(5)).failed


def test_the_default_argument_depth_is_128(gateway):
    gateway.add_scripted()
    client = gateway.connect()

    assert [client.call_verbatim("one__echo", nested(depth)).failed for depth in (128, 129)] == [False, True]
    assert [entry["outcome"] for entry in gateway.log()][:1] == ["ok"]
    gateway.run("log", "verify")


def test_number_of_tools(gateway):
    gateway.configure(limits={"tools": 5})
    gateway.add_scripted("one", Script(tools=["echo"]))
    gateway.add_scripted("two", Script(tools=[f"tool{number}" for number in range(10)]))
    client = gateway.connect()

    assert len(client.tools()) <= 5
    assert_alive(client)
    until(lambda: "limits.tools" in gateway.servings[-1].stderr, "a word about the limit")


def test_token_size(gateway):
    token = gateway.token(scope=(*EVERYTHING, "--tools", "x" * 3000))
    gateway.configure(limits={"token_bytes": 2000})

    response = fetch(
        "POST", gateway.url, {"Authorization": f"Bearer {token}"}, {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    )

    assert response.status == 401 and b"token_bytes" in response.body


def test_a_silent_call_times_out_and_is_cancelled(route):
    route.gateway.configure(limits={"call_timeout": "1s"})
    client, server = route.open()

    assert "call_timeout" in client.call("one__hold", text="silent").complaint

    assert until(lambda: server.notes("cancelled"), "the cancellation") == ["silent"]
    assert [entry["outcome"] for entry in route.gateway.log()] == ["timeout"]


def test_progress_keeps_a_call_alive(gateway):
    gateway.configure(limits={"call_timeout": "2s"})
    gateway.add_scripted()
    params = {"name": "one__steps", "arguments": {"total": 30, "pause": 0.1}, "_meta": {"progressToken": 1}}

    assert gateway.connect().request("tools/call", params).text == "stepped"


def test_start_timeout(gateway):
    gateway.configure(limits={"start_timeout": "1s"})
    gateway.add_scripted(script=Script(waits_for="never"))

    assert "start_timeout" in gateway.run("status", status=None).stdout


def test_open_calls(gateway, transport):
    gateway.configure(limits={"open_calls": 2})
    server = gateway.add_scripted()
    client = gateway.connect(transport)
    calls = [client.start_call("one__hold", text="held") for _ in range(2)]
    server.await_calls("hold", 2)

    assert "open_calls" in client.call("one__echo").complaint

    server.open_gate()
    assert [client.wait(call).text for call in calls] == ["held", "held"]
    assert_alive(client)


def test_processes(gateway):
    gateway.configure(limits={"processes": 2})
    server = gateway.add_scripted()
    for count, agent in enumerate(["alice", "bob"], 1):
        gateway.connect("http", MODERN, agent).start_call("one__hold", text=agent)
        server.await_calls("hold", count)

    assert "processes" in gateway.http_client(MODERN, "carol").call("one__echo").complaint

    assert len(server.running()) == 2


def test_sessions(gateway):
    gateway.configure(limits={"sessions": 2})
    gateway.add_scripted()
    first, _ = (gateway.connect("http") for _ in range(2))
    greeting = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": INFO}
    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": greeting}

    refusal = fetch("POST", first.url, {"Authorization": first.headers["Authorization"]}, initialize)

    assert refusal.status >= 400 and b"limits.sessions" in refusal.body
    assert_alive(first)
    assert fetch("DELETE", first.url, first.headers).status in (200, 204)
    assert_alive(gateway.connect("http"))


def test_large_arguments_are_forwarded_whole_but_not_kept(gateway):
    gateway.configure(limits={"kept_argument_bytes": 100})
    gateway.add_scripted()
    client = gateway.connect()

    assert [len(client.call("one__echo", text="x" * size).text) for size in (50, 500)] == [50, 500]

    small, large = gateway.log()
    assert small["arguments"] == {"text": "x" * 50} and "x" * 500 not in str(large)
    gateway.run("log", "verify")
