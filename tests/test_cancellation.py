"""A cancellation reaches the right request at the server, and the log says so."""

from support.protocol import LEGACY, MODERN
from support.scripted.script import Script
from support.waiting import until


def test_only_the_cancelled_call_stops(route):
    client, server = route.open()
    spared, doomed = (client.start_call("one__hold", text=text) for text in ("spared", "doomed"))
    server.await_calls("hold", 2)

    client.cancel(doomed)

    assert until(lambda: server.notes("cancelled"), "the cancellation") == ["doomed"]
    server.open_gate()
    assert client.wait(spared).text == "spared"
    outcomes = {entry["arguments"]["text"]: entry["outcome"] for entry in route.gateway.logged(2)}
    assert outcomes == {"doomed": "cancelled", "spared": "ok"}
    assert client.replies(doomed) == []


def test_a_cancellation_tells_a_number_from_a_string(gateway, transport):
    server = gateway.add_scripted()
    client = gateway.connect(transport)
    for id in (1, "1"):
        client.start("tools/call", {"name": "one__hold", "arguments": {"text": repr(id)}}, id)
    server.await_calls("hold", 2)

    client.cancel("1")

    assert until(lambda: server.notes("cancelled"), "the cancellation") == ["'1'"]


def test_a_client_cannot_cancel_anothers_call(gateway):
    server = gateway.add_scripted(shared=True)
    alice, bob = (gateway.connect("http", agent=agent) for agent in ("alice", "bob"))
    call = alice.start_call("one__hold", text="alice's")
    server.await_calls("hold")

    bob.cancel(call)
    bob.cancel(server.calls()[0]["id"])
    bob.call("one__echo")
    server.open_gate()

    assert alice.wait(call).text == "alice's"
    assert server.seen("notifications/cancelled") == []


def test_cancelling_a_finished_or_unknown_call_does_nothing(gateway, transport):
    server = gateway.add_scripted()
    client = gateway.connect(transport)
    finished = client.start_call("one__echo")
    client.wait(finished)

    client.cancel(finished)
    client.cancel("never-sent")

    assert client.call("one__echo", text="alive").text == "alive"
    assert server.seen("notifications/cancelled") == []
    assert [entry["outcome"] for entry in gateway.log()] == ["ok", "ok"]


def test_in_the_old_era_a_dropped_stream_does_not_cancel(gateway, server_era):
    server = gateway.add_scripted(script=Script(server_era))
    client = gateway.connect("http", LEGACY)
    call = client.start_call("one__hold", text="carries on")
    server.await_calls("hold")

    client.drop_stream(call)
    client.call("one__echo")
    server.open_gate()

    assert [entry["outcome"] for entry in gateway.logged(2)] == ["ok", "ok"]
    assert server.notes("cancelled") == []


def test_a_call_cancelled_while_its_server_starts_is_never_sent(gateway):
    server = gateway.add_scripted(script=Script(waits_for="start"))
    client = gateway.stdio_client(MODERN)
    call = client.start_call("one__echo", text="too late")

    client.cancel(call)
    client.request("vendor/barrier")
    server.open_gate("start")

    assert client.call("one__count").text == "1"
    assert server.calls("echo") == []


def test_a_call_open_when_the_client_leaves_gets_a_receipt(gateway):
    server = gateway.add_scripted()
    client = gateway.connect()
    client.start_call("one__hold", text="abandoned")
    server.await_calls("hold")

    gateway.stop()

    assert [entry["outcome"] for entry in gateway.log()] in (["cancelled"], ["unknown"])
