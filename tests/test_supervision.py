"""One dead, mute or crashing server costs only its own calls."""

import pytest

from support.gateway import BAD_USAGE, FAILED
from support.scripted.script import Script
from support.waiting import until

LAST_WORDS = "cannot open the licence file"


def test_dead_and_mute_servers_do_not_hide_a_healthy_one(gateway, transport):
    gateway.set_server("gone", command="/no/such/program")
    gateway.add_scripted("dies", Script(dies_saying=LAST_WORDS))
    slow = gateway.add_scripted("slow", Script(waits_for="start"))
    gateway.add_scripted("one")
    client = gateway.connect(transport)

    assert {name.partition("__")[0] for name in client.tools()} == {"one"}
    assert client.call("one__echo", text="hi").text == "hi"

    slow.open_gate("start")
    client.hear("notifications/tools/list_changed")
    assert client.call("slow__echo", text="joined").text == "joined"


def test_a_crash_fails_open_calls_and_none_is_sent_again(gateway, transport, era, server_era):
    server = gateway.add_scripted(script=Script(server_era))
    client = gateway.connect(transport, era)
    bystander = client.start_call("one__hold", text="open")
    server.await_calls("hold")

    assert client.call("one__crash").failed and client.wait(bystander).failed

    assert client.call("one__echo", text="back").text == "back"
    assert [call.params["name"] for call in server.calls()] == ["hold", "crash", "echo"]
    assert [entry["outcome"] for entry in gateway.log()] == ["unknown", "unknown", "ok"]


def test_a_crash_leaves_other_servers_alone(gateway, transport):
    gateway.add_scripted("one")
    other = gateway.add_scripted("two")
    client = gateway.connect(transport)
    call = client.start_call("two__hold", text="unharmed")
    other.await_calls("hold")

    client.call("one__crash")
    other.open_gate()

    assert client.wait(call).text == "unharmed"
    assert "one__echo" in client.tools(), "a restarting server's tools stay listed"


def test_a_crash_is_noticed_though_a_child_holds_the_pipes_open(gateway):
    server = gateway.add_scripted(script=Script(descendant="child"))
    client = gateway.connect()
    client.call("one__echo")
    first_generation = until(lambda: alive if len(alive := server.running()) >= 2 else None, "the child")

    assert client.call("one__crash").failed

    until(lambda: not first_generation <= server.running(), "the server to end")
    assert client.call("one__echo", text="back").text == "back"


def test_a_server_that_cannot_start_is_retried_with_backoff(gateway):
    server = gateway.add_scripted(script=Script(dies_saying=LAST_WORDS))
    gateway.add_scripted("two")
    client = gateway.connect()

    for _ in range(40):
        client.tools()
    assert server.starts() < 20
    server.open_gate("repaired")

    until(lambda: "one__echo" in client.tools(), "the repaired server")


def test_a_failed_start_is_explained_by_the_servers_stderr(gateway):
    server = gateway.add_scripted()
    client = gateway.connect()
    client.call("one__echo")
    Script(dies_saying=LAST_WORDS).save(server.folder)
    client.call("one__crash")

    assert LAST_WORDS in client.call("one__echo").complaint

    assert gateway.log()[-1]["outcome"] == "not_run"


def test_status_shows_each_server_and_a_bounded_tail_of_stderr(gateway):
    gateway.add_scripted("healthy")
    gateway.add_scripted("broken", Script(dies_saying="padding\n" * 50_000 + LAST_WORDS))
    gateway.set_server("gone", command="/no/such/program")

    shown = gateway.run("status", status=None).stdout

    for fact in ("healthy", "broken", LAST_WORDS, "/no/such/program"):
        assert fact in shown
    assert len(shown) < 50_000


def test_a_call_to_a_server_that_never_started_says_why(gateway):
    gateway.add_scripted(script=Script(dies_saying=LAST_WORDS))

    done = gateway.run("call", "one__echo", status=None)

    assert done.returncode in (FAILED, BAD_USAGE) and LAST_WORDS in done.stdout + done.stderr


@pytest.mark.parametrize("line_end", ["\n", " "])
def test_a_flood_on_stderr_neither_blocks_nor_piles_up(gateway, transport, line_end):
    gateway.add_scripted()
    client = gateway.connect(transport)
    client.call("one__echo")
    before = gateway.servings[-1].peak_memory()

    assert client.call("one__flood", mebibytes=64, line_end=line_end).text == "flooded"

    assert gateway.servings[-1].peak_memory() - before < 24 * 2**20


@pytest.mark.parametrize("fault", ["fails", "ignores"])
def test_a_broken_list_of_resources_does_not_hide_the_tools(gateway, fault):
    gateway.add_scripted(script=Script(**{fault: ["resources/list", "resources/templates/list"]}))
    client = gateway.connect()

    assert client.call("one__echo", text="hi").text == "hi"
    assert "one__echo" in client.tools()
    assert client.listing("resources/list", "resources") == []


def test_a_server_that_stops_reading_blocks_only_its_own_calls(gateway, transport):
    deaf = gateway.add_scripted("deaf", Script(goes_deaf=True))
    gateway.add_scripted("one")
    client = gateway.connect(transport)
    client.call("deaf__echo")

    stuck = [client.start_call("deaf__count", padding="x" * 200_000) for _ in range(40)]

    assert client.call("one__echo", text="hi").text == "hi"
    deaf.open_gate("hearing")
    assert sorted(int(client.wait(call).text) for call in stuck) == list(range(1, 41))


def test_a_call_times_out_even_if_it_cannot_be_written(gateway):
    gateway.configure(limits={"call_timeout": "1s"})
    gateway.add_scripted(script=Script(goes_deaf=True))
    client = gateway.connect()
    client.call("one__echo")

    stuck = [client.start_call("one__count", padding="x" * 500_000) for _ in range(40)]

    assert all("call_timeout" in client.wait(call).complaint for call in stuck)
