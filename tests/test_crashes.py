"""What is on record after the gateway is killed."""

import itertools
import random
from collections import Counter

import pytest

from support.protocol import LEGACY, MODERN
from support.scripted.script import Script
from support.waiting import until

ROUNDS = 6
CALLS_IN_FLIGHT = 12
MOST_CALLS_A_ROUND = 80


class Load:
    """Calls that each carry a serial number, so that the client, the tool and the log can be compared."""

    def __init__(self):
        self.serials = itertools.count()
        self.sent = []

    def press(self, clients, calls):
        """Keeps each client's calls overlapping, and returns with the last ones still open."""
        for client in itertools.islice(itertools.cycle(clients), calls):
            mine = [call for sender, call, _ in self.sent if sender is client]
            if len(mine) >= CALLS_IN_FLIGHT:
                client.wait(mine[-CALLS_IN_FLIGHT])
            serial = f"call-{next(self.serials)}"
            self.sent.append((client, client.start_call("one__echo", text=serial), serial))

    def answered(self):
        return {serial: reply for client, call, serial in self.sent for reply in client.replies(call)}


def assert_all_on_record(gateway, server, load):
    gateway.connect().call("one__count")
    until(lambda: server.script.transport != "stdio" or len(server.running()) <= 1, "the orphaned servers to end")
    entries = [entry for entry in gateway.log() if entry["tool"] == "one__echo"]
    logged = {entry["arguments"]["text"]: entry for entry in entries}
    ran = Counter(call.params["arguments"]["text"] for call in server.calls("echo"))
    answered = load.answered()

    assert len(answered) >= ROUNDS * CALLS_IN_FLIGHT
    assert len(logged) == len(entries), "a call has two receipts"
    for serial, reply in answered.items():
        assert (reply.text, reply.receipt, "ok") == (serial, logged[serial]["id"], logged[serial]["outcome"])
    assert ran.keys() <= logged.keys(), "a tool saw a call that is not in the log"
    assert {logged[serial]["outcome"] for serial in ran} <= {"ok", "unknown"}
    assert max(ran.values()) == 1, "a call ran twice"
    gateway.run("log", "verify")


@pytest.mark.parametrize("server_transport", ["stdio", "http"])
def test_repeated_kills_under_load(gateway, transport, server_transport):
    server = gateway.add_scripted(script=Script(transport=server_transport))
    load, chance = Load(), random.Random(1)

    for era in itertools.islice(itertools.cycle([LEGACY, MODERN]), ROUNDS):
        load.press([gateway.connect(transport, era)], chance.randint(2 * CALLS_IN_FLIGHT, MOST_CALLS_A_ROUND))
        gateway.servings[-1].kill()

    assert_all_on_record(gateway, server, load)


def test_repeated_kills_with_two_gateways_on_one_store(gateway):
    server = gateway.add_scripted()
    load, chance = Load(), random.Random(2)
    pair = [(gateway.connect(), gateway.servings[-1]) for _ in range(2)]

    for _ in range(ROUNDS):
        load.press([client for client, _ in pair], chance.randint(4 * CALLS_IN_FLIGHT, MOST_CALLS_A_ROUND))
        _, oldest = pair.pop(0)
        oldest.kill()
        pair.append((gateway.connect(), gateway.servings[-1]))
    for _, serving in pair:
        serving.kill()

    assert_all_on_record(gateway, server, load)


def test_an_interrupted_call_is_receipted_as_unknown_and_not_sent_again(gateway, transport):
    server = gateway.add_scripted()
    gateway.connect(transport).start_call("one__hold", text="interrupted")
    server.await_calls("hold")

    gateway.servings[-1].kill()
    gateway.connect(transport).call("one__echo")

    interrupted, _ = gateway.log()
    assert (interrupted["decision"], interrupted["outcome"]) == ("allow", "unknown")
    assert interrupted["arguments"] == {"text": "interrupted"}
    assert len(server.calls("hold")) == 1
    gateway.run("log", "verify")


def test_recovery_leaves_a_living_neighbours_call_alone(gateway):
    server = gateway.add_scripted()
    survivor, victim = gateway.connect(), gateway.connect()
    surviving_call = survivor.start_call("one__hold", text="survivor")
    victim.start_call("one__hold", text="victim")
    server.await_calls("hold", 2)

    gateway.servings[-1].kill()
    gateway.connect().tools()
    server.open_gate()

    assert survivor.wait(surviving_call).text == "survivor"
    outcomes = [(entry["arguments"]["text"], entry["outcome"]) for entry in gateway.log()]
    assert outcomes == [("victim", "unknown"), ("survivor", "ok")]
    gateway.run("log", "verify")


def test_gateways_that_start_together_agree_on_one_key_and_one_log(gateway):
    gateway.add_scripted()
    clients = [gateway.stdio_client() for _ in range(4)]

    receipts = [client.open().call("one__echo").receipt for client in clients]

    assert [entry["id"] for entry in gateway.log()] == receipts
    gateway.run("log", "verify")
