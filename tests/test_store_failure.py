"""If the receipt cannot be stored, the call is not made and no answer leaves."""

import contextlib
import resource

import pytest

from support.gateway import FAILED


def fill_disk(serving):
    """From now on the gateway can write to no file. Its servers, already started, are not affected."""
    resource.prlimit(serving.process.pid, resource.RLIMIT_FSIZE, (0, 0))


def succeeded(client, call):
    """The gateway may report the failure or stop altogether; either way the client gets no result."""
    with contextlib.suppress(AssertionError):
        return not client.wait(call).failed
    return False


@pytest.mark.parametrize("read_only", [[], ["*"]], ids=["flushed-first", "read-only"])
def test_no_call_is_sent_without_its_intent(gateway, transport, read_only):
    server = gateway.add_scripted(read_only=read_only)
    client = gateway.connect(transport)
    client.call("one__count")

    fill_disk(gateway.servings[-1])

    assert not succeeded(client, client.start_call("one__echo", text="unrecorded"))
    gateway.stop()
    assert server.calls("echo") == []
    gateway.run("log", "verify")


def test_no_answer_leaves_without_its_receipt(gateway, transport):
    server = gateway.add_scripted()
    client = gateway.connect(transport)
    call = client.start_call("one__hold", text="unreceipted")
    server.await_calls("hold")

    fill_disk(gateway.servings[-1])
    server.open_gate()

    assert not succeeded(client, call)
    gateway.stop()
    gateway.connect().tools()
    assert [entry["outcome"] for entry in gateway.log()] == ["unknown"]


def test_a_store_that_cannot_be_opened_stops_every_call(gateway):
    server = gateway.add_scripted()
    gateway.state.mkdir(mode=0o700)
    (gateway.state / "store.db").write_text("this is not a database, though it is long enough to look like one" * 10)

    assert gateway.call("one__echo", {}, status=FAILED).stderr

    assert server.calls() == []
