"""A plugin that breaks its contract gets a named error, its calls get receipts, and no process is left."""

import threading

import pytest

from support.gateway import FAILED
from support.plugins import Unruly
from support.waiting import until

QUICK = ("--heartbeat", "100ms", "--grace", "2s", "--teardown", "1500ms", "--kill-grace", "300ms")

FAULTS = [
    *("oversized_frame", "truncated_frame", "cut_stream", "trailing_bytes", "invalid_frame", "invalid_payload"),
    *("mismatched_response", "doubled_response", "wrong_content_id"),
    *("illegal_move", "unexpected_frame", "stale_heartbeat", "silence", "chatter", "exited"),
]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_ends_the_process_and_its_calls_and_another_starts(gateway, fault):
    plugin, client = Unruly(gateway, *QUICK), gateway.connect()
    bystander = client.start_call("p__hold")
    plugin.wait_for("invoke")
    first = plugin.processes()

    own = client.call("p__misbehave", how=fault)

    assert {"cut_stream": "truncated_frame", "chatter": "silence"}.get(fault, fault) in client.wait(bystander).complaint
    assert own.text == "once" if fault == "doubled_response" else own.failed
    outcomes = {entry["tool"]: entry["outcome"] for entry in gateway.log()}
    assert outcomes == {"p__hold": "unknown", "p__misbehave": "unknown" if own.failed else "ok"}
    plugin.wait_until_gone(first)
    assert client.call("p__echo", text="back").text == "back"
    assert [invoke["tool"] for invoke in plugin.events("invoke")] == ["hold", "misbehave", "echo"]


def test_output_that_is_unusable_costs_only_its_own_call(gateway):
    plugin = Unruly(gateway)
    (plugin.folder / "long").write_text("x" * 200_000)
    gateway.configure(limits={"message_bytes": 100_000})
    client = gateway.connect()

    assert "invalid_output" in client.call("p__misbehave", how="invalid_output").complaint
    assert "oversized_output" in client.call("p__echo", path=str(plugin.folder / "long")).complaint
    assert not client.call("p__echo").failed and len(plugin.events("start")) == 1


@pytest.mark.parametrize(("habit", "name"), [("wrong_nonce", "wrong_nonce"), ("never_ready", "startup_deadline")])
def test_a_failed_handshake_runs_nothing(gateway, habit, name):
    plugin = Unruly(gateway, *QUICK, "--startup", "2s", habit=habit)

    assert name in gateway.call("p__echo", {}, status=FAILED).stderr

    assert [entry["outcome"] for entry in gateway.log()] == ["not_run"]
    assert plugin.events("start") and not plugin.events("invoke") and not plugin.processes()


def test_restarts_back_off(gateway):
    plugin = Unruly(gateway, "--kill-at-once", habit="wrong_nonce")
    gateway.connect().tools()

    times = [start["time"] for start in plugin.wait_for("start", 6)]

    assert times[5] - times[4] >= 0.8


def test_a_call_past_its_deadline_is_cancelled_and_the_process_stays(gateway):
    plugin, client = Unruly(gateway, "--request", "1s"), gateway.connect()

    assert "request_deadline" in client.call("p__hold").complaint

    plugin.wait_for("cancel")
    assert not client.call("p__echo").failed and len(plugin.events("start")) == 1
    assert [entry["outcome"] for entry in gateway.log()] == ["timeout", "ok"]


def test_one_that_ignores_a_cancel_is_replaced_once_its_other_calls_are_done(gateway):
    plugin, client = Unruly(gateway, *QUICK, habit="ignores_cancel"), gateway.connect()
    unwanted, wanted = client.start_call("p__hold"), client.start_call("p__hold", text="kept")
    plugin.wait_for("invoke", 2)
    first = plugin.processes()

    client.cancel(unwanted)

    plugin.wait_for("start", 2)
    assert "ignored_cancel" in gateway.servings[0].stderr
    plugin.open_gate()
    assert client.wait(wanted).text == "kept"
    plugin.wait_until_gone(first)


def test_calls_in_flight_and_their_queue_are_bounded(gateway):
    plugin = Unruly(gateway, "--in-flight", "2")
    gateway.configure(limits={"plugin_queue": 3})
    client = gateway.connect()
    client.call("p__echo")

    calls = [client.start_call("p__hold", text="held") for _ in range(7)]

    assert [entry["outcome"] for entry in gateway.logged(3)[1:]] == ["not_run"] * 2
    assert len(plugin.wait_for("invoke", 3)) == 3
    plugin.open_gate()
    replies = [client.wait(call) for call in calls]
    assert all(reply.text == "held" for reply in replies[:5])
    assert all("queue_full" in reply.complaint for reply in replies[5:])


def test_queued_calls_outlast_any_number_of_processes(gateway):
    plugin, client = Unruly(gateway, "--in-flight", "1", habit="retires"), gateway.connect()

    calls = [client.start_call("p__echo", text=str(number)) for number in range(5)]

    assert [client.wait(call).text for call in calls] == list("01234") and len(plugin.events("start")) >= 5


def test_a_call_that_never_left_the_queue_is_on_record_as_not_run(gateway):
    plugin = Unruly(gateway, "--in-flight", "1", habit="ignores_cancel")
    gateway.configure(limits={"call_timeout": "2s"})
    client = gateway.connect()
    client.start_call("p__hold")
    plugin.wait_for("invoke")
    client.cancel(client.start_call("p__misbehave"))

    assert "queue_timeout" in client.call("p__echo").complaint

    assert all("hops" not in entry for entry in gateway.log() if entry["tool"] != "p__hold")


def test_one_that_will_not_exit_is_asked_then_terminated_then_killed(gateway):
    plugin = Unruly(gateway, *QUICK, habit="stays")

    assert "refused_to_exit" in gateway.call("p__echo", {}).stderr

    assert plugin.events("shutdown") and plugin.events("SIGTERM") and not plugin.processes()
    assert [entry["outcome"] for entry in gateway.log()] == ["ok"]


def test_immediate_teardown_asks_nothing(gateway):
    plugin = Unruly(gateway, "--kill-at-once", habit="stays")

    gateway.call("p__echo", {})

    assert not plugin.events("shutdown") and not plugin.events("SIGTERM") and not plugin.processes()


def test_a_killed_gateway_leaves_no_process_and_its_call_gets_a_receipt(gateway):
    plugin, client = Unruly(gateway, *QUICK, habit="stays"), gateway.connect()
    client.start_call("p__hold")
    plugin.wait_for("invoke")

    gateway.servings[0].kill()

    plugin.wait_until_gone()
    assert [entry["outcome"] for entry in gateway.log()] == ["unknown"]


@pytest.mark.parametrize("by", ["lock", "config"])
def test_an_upgrade_under_load_loses_no_call(gateway, by):
    plugin, client = Unruly(gateway, *QUICK, "--in-flight", "2"), gateway.connect()
    held = client.start_call("p__hold")
    plugin.wait_for("invoke")
    first, texts, is_done = plugin.processes(), [], threading.Event()

    def load():
        for _ in range(5000):
            texts.extend(client.wait(call).text for call in [client.start_call("p__echo") for _ in range(4)])
            if is_done.wait(0.01):
                return

    (loader := threading.Thread(target=load)).start()
    try:
        plugin.path = plugin.path if by == "lock" else plugin.path.rename(plugin.path.with_name("p2"))
        plugin.edit()
        plugin.sign()
        gateway.run("lock", "--update") if by == "lock" else gateway.set_server("p", plugin="plugins/p2")
        until(lambda: "second" in texts, "an answer from the new version")
    finally:
        is_done.set()
        loader.join()
    plugin.open_gate()

    assert client.wait(held).text == "first" and set(texts) == {"first", "second"}
    assert [entry["outcome"] for entry in gateway.log()] == ["ok"] * (1 + len(texts))
    plugin.wait_until_gone(first)
