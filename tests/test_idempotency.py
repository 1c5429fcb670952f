"""The same call, sent again with the same key, gets the stored result, and its tool runs once."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import edges
from support.edges import EDGES, FORMATS, call_item, model_response, output_of, run_calls
from support.gateway import ALLOW_ALL


@pytest.fixture
def server(gateway):
    return gateway.add_scripted()


@pytest.fixture
def call(gateway, server):
    token = gateway.token()
    return lambda tool="one__echo", key="k", edge="openai", meta=None, **arguments: edges.call(
        gateway, edge, token, tool, arguments, meta or {}, key
    )


@pytest.mark.parametrize("edge", EDGES)
def test_a_repeat_gets_the_first_answer_and_a_receipt_that_says_so(gateway, server, call, edge):
    first, again = call(edge=edge, text="a"), call(edge=edge, text="a")
    call(edge=edge, text="other arguments")
    call(edge=edge, key="other key", text="a")

    assert again == first and len(server.calls()) == 3
    original, repeat, *_ = gateway.log()
    assert (repeat["repeats"], repeat["outcome"], original["id"]) == (first.receipt, "not_run", first.receipt)


@pytest.mark.parametrize("format", FORMATS)
def test_the_same_id_in_another_response_or_twice_in_one_is_no_repeat(gateway, server, format):
    token, item = gateway.token(), call_item(format, "call_0", "one__count", {})

    def counts(response, items):
        return sorted(
            map(output_of, run_calls(gateway, token, format, model_response(format, response, items))["items"])
        )

    first, second, twice = counts("r1", [item]), counts("r2", [item]), counts("r3", [item, item])

    assert len({*first, *second, *twice}) == 4
    assert (counts("r1", [item]), counts("r3", [item, item])) == (first, twice)


def test_another_caller_or_run_has_its_own_keys(gateway, server, call):
    call()
    edges.call(gateway, "openai", gateway.token("another"), "one__echo", {}, {}, "k")
    call(meta={"counterfoil/run": gateway.line("run", "start")})

    assert len(server.calls()) == 3


def test_repeats_that_race_in_several_processes_wait_for_the_one_that_runs(gateway, server, call):
    gateway.run("lock")
    assert gateway.url
    with ThreadPoolExecutor() as pool:
        racing = [pool.submit(call, "one__hold", edge=edge, text="once") for edge in ["openai", "cli"] * 3]
        server.await_calls("hold")
        server.open_gate()

    assert {answer.result().text for answer in racing} == {"once"} and len(server.calls()) == 1


def test_only_a_call_that_was_sent_counts_and_a_repeat_spends_nothing(gateway, server):
    gateway.configure(rules=[{"decision": "ask"}])
    token = gateway.token("agent", ("--tools", "*", "--max-calls", "1"))

    def call():
        return edges.call(gateway, "anthropic", token, "one__echo", {"text": "paid"}, {}, "k")

    gateway.run("approve", call().pending["id"])

    assert [call().text, call().text] == ["paid", "paid"]
    assert len(server.calls()) == 1 and not gateway.records("approvals")


def test_a_repeat_must_still_pass_the_rules(gateway, server, call):
    call(edge="cli", text="secret")
    gateway.configure(rules=[ALLOW_ALL, {"tools": ["one__echo"], "decision": "deny"}])

    assert "refused" in call(edge="cli", text="secret").text


def test_a_call_that_may_have_run_before_a_crash_is_not_sent_again(gateway, server, call):
    with ThreadPoolExecutor() as pool:
        pool.submit(call, "one__hold", text="x")
        server.await_calls("hold")
        gateway.servings[0].kill()

    assert "may have run" in call("one__hold", text="x").text and len(server.calls()) == 1


def test_erasure_takes_the_stored_answer_and_leaves_the_key(gateway, server, call):
    call(edge="cli", text="a private word")

    gateway.run("log", "erase", "--all")

    assert b"a private word" not in b"".join(file.read_bytes() for file in gateway.state.glob("store.db*"))
    assert "not kept" in call(edge="cli", text="a private word").text and len(server.calls()) == 1


def test_a_key_lapses_after_ten_minutes(gateway, server, call):
    def age(seconds):
        with sqlite3.connect(gateway.state / "store.db") as store:
            store.execute("UPDATE claims SET until = until - ?", [seconds * 1000])
        store.close()
        call(edge="cli")
        return len(server.calls())

    call(edge="cli")

    assert (age(540), age(61)) == (1, 2)


def test_a_flood_of_repeats_shares_no_receipt_with_a_refusal(gateway, server, call):
    gateway.configure(limits={"refusals_per_hour": 2}, rules=[ALLOW_ALL, {"tools": ["one__count"], "decision": "deny"}])
    for _ in range(5):
        call()

    refused = call("one__count")

    assert gateway.records("log", "show", refused.receipt)[0]["decision"] == "deny"
