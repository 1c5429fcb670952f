"""Budgets of calls, money and rate, and the limit on refusals."""

import json
import time

import pytest

from support.gateway import ALLOW_ALL, BAD_USAGE, FAILED, REFUSED
from support.jose import claims
from support.protocol import ELICIT, MODERN
from support.scripted.script import Script
from support.waiting import until

PRICES = {"currency": "USD", "prices": {"e*": 10, "echo": 30, "bulk": {"argument": "size"}}}


def usd(amount):
    return {"amount": amount, "currency": "USD"}


def left(gateway, token):
    return [
        budget["left"] for link in gateway.records("token", "show", token)[0]["links"] for budget in link["budgets"]
    ]


@pytest.mark.parametrize("where", ["token", "rule"])
def test_64_callers_across_4_processes_on_a_budget_of_100_make_exactly_100_calls(gateway, where):
    server = gateway.add_scripted(script=Script(transport="http-json"), read_only=["echo"])
    if where == "rule":
        gateway.configure(rules=[{**ALLOW_ALL, "budget": {"calls": 100}}])
    root = gateway.token(scope=("--tools", "*", *(("--max-calls", "100") if where == "token" else ())))
    clients = []
    for process in range(4):
        gateway.serve_http()
        child = gateway.delegate(root, f"helper-{process}", "--max-calls", "90")
        clients += [gateway.http_client(MODERN, token=child, capabilities={}) for _ in range(16)]

    calls = [(client, client.start_call("one__echo")) for _ in range(4) for client in clients]

    assert sum(not client.wait(call).failed for client, call in calls) == len(server.calls()) == 100
    assert sorted(entry["outcome"] for entry in gateway.log()) == ["not_run"] * 156 + ["ok"] * 100


def test_money_is_spent_from_every_ancestor(gateway):
    gateway.add_scripted(**PRICES)
    parent = gateway.token(scope=("--tools", "*", "--max-spend", "100USD"))
    child = gateway.delegate(parent, "helper", "--max-spend", "500USD")
    client = gateway.http_client(token=child).open()

    assert not any(client.call(tool, size=65).failed for tool in ("one__echo", "one__bulk", "one__count"))
    assert "has 5 left" in client.call("one__echo").complaint
    for size in (-1, 1.5, "1", None, 2**64):
        assert "whole number" in client.call("one__bulk", size=size).complaint
    assert client.call("one__bulk", size=1, Size=99).failed
    assert left(gateway, child) == [5, 405]
    assert [entry.get("price") for entry in gateway.log()[:3]] == [usd(30), usd(65), None]
    euros = gateway.delegate(parent, "abroad", "--max-spend", "500EUR")
    assert "EUR" in gateway.call("one__bulk", {"size": 1}, "--token", euros, status=REFUSED).stderr


def test_a_rate_comes_back(gateway):
    gateway.add_scripted()
    gateway.configure(rules=[ALLOW_ALL, {**ALLOW_ALL, "tools": "one__echo", "budget": {"rate": "2/3s"}}])
    client = gateway.connect()
    client.call("one__count")

    replies = [client.wait(call) for call in [client.start_call("one__echo") for _ in range(3)]]

    (refused,) = [reply for reply in replies if reply.failed]
    assert "whole again at" in refused.complaint and not client.call("one__count").failed
    until(lambda: not client.call("one__echo").failed, "the rate to come back")


def test_a_rules_budget_outlives_edits_and_restarts(gateway):
    gateway.add_scripted()
    budgeted = {**ALLOW_ALL, "tools": "one__echo", "budget": {"calls": 1}}
    gateway.configure(rules=[budgeted])
    gateway.call("one__echo", {})
    gateway.configure(rules=[ALLOW_ALL, {**budgeted, "budget": {"calls": 2}}])

    gateway.call("one__echo", {})
    gateway.call("one__echo", {}, status=REFUSED)


def test_a_call_that_was_not_sent_is_refunded_and_one_that_may_have_run_is_not(gateway):
    server = gateway.add_scripted()
    gateway.run("lock")
    token = gateway.token(scope=("--tools", "*", "--max-calls", "5"))
    gateway.call("one__crash", {}, "--token", token, status=FAILED)
    doomed = gateway.stdio_client(options=("--token", token)).open()
    doomed.start_call("one__hold", text="open")
    server.await_calls("hold")
    gateway.servings[-1].kill()
    server.script.dies_saying = "no good"
    server.script.save(server.folder)

    gateway.call("one__echo", {}, "--token", token, status=FAILED)

    assert [entry["outcome"] for entry in gateway.log()] == ["unknown", "unknown", "not_run"]
    assert left(gateway, token) == [3]


def test_a_call_is_paid_for_once_however_many_questions_its_server_asks(gateway, server_era):
    gateway.add_scripted(script=Script(server_era))
    client = gateway.http_client(MODERN, token=gateway.token(scope=("--tools", "*", "--max-calls", "1")))
    params = {"name": "one__ask", "arguments": {"rounds": [[ELICIT], [ELICIT]]}}
    retry = {**params, **client.continuation(client.request("tools/call", params))}

    assert "teal" in client.converse("tools/call", retry).text
    assert "0 left" in client.request("tools/call", retry).complaint
    first, second, third, _ = gateway.log()
    assert [second["continues"], third["continues"]] == [first["id"], second["id"]]


@pytest.mark.parametrize(
    ("server", "rule", "cause"),
    [
        ({"prices": {"echo": 1}}, {}, "needs a `currency`"),
        ({"currency": "USD", "prices": {"echo": 0.5}}, {}, "whole minor units"),
        ({}, {"budget": {"money": 5}}, "minor units"),
        ({}, {"budget": {"rate": "fast"}}, "10/min"),
        ({}, {"budget": {"call": 1}}, "did you mean `calls`"),
        ({}, {"budget": {"calls": 1}, "decision": "deny"}, "denies"),
    ],
)
def test_a_mistaken_budget_is_a_config_error(gateway, server, rule, cause):
    gateway.add_scripted(**server)
    gateway.configure(rules=[{**ALLOW_ALL, **rule}])
    assert cause in gateway.run("tools", status=BAD_USAGE).stderr


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_flood_of_refusals_shares_one_counted_receipt(gateway, ending):
    gateway.add_scripted()
    gateway.configure(default="deny", rules=[{**ALLOW_ALL, "tools": "one__echo"}], limits={"refusals_per_hour": 5})
    root = gateway.token("flood")
    floods = [gateway.http_client(token=gateway.delegate(root, name)).open() for name in "ab"]

    receipts = [client.call("one__count").receipt for _ in range(50) for client in floods]
    others = [floods[0].call("one__echo").receipt, gateway.connect("http", agent="calm").call("one__count").receipt]

    getattr(gateway.servings[0], ending)()
    log = {entry["id"]: entry for entry in gateway.log()}
    assert len(log) == 8 and set(log) == {*receipts, *others}
    assert (log[receipts[-1]]["count"], log[receipts[-1]]["outcome"]) == (95, "not_run")
    gateway.run("log", "verify")


@pytest.mark.parametrize("meanwhile", ["expiry", "deny", "cancel"])
def test_nothing_is_spent_or_goes_stale_while_a_server_starts(gateway, meanwhile):
    server = gateway.add_scripted()
    gateway.run("lock")
    server.script.waits_for = "start"
    server.script.save(server.folder)
    token = gateway.token(scope=("--tools", "*", "--max-calls", "1", "--ttl", "2s" if meanwhile == "expiry" else "1h"))
    client, starts = gateway.stdio_client(options=("--token", token)).open(), server.starts()
    call = client.start_call("one__echo")
    until(lambda: server.starts() > starts, "the server to start")

    if meanwhile == "expiry":
        until(lambda: time.time() > claims(token)["exp"], "the token to expire")
    elif meanwhile == "deny":
        gateway.configure(rules=[{"decision": "deny"}])
        client.hear("notifications/tools/list_changed")
    else:
        client.cancel(call)
        gateway.logged(1)
        assert left(gateway, token) == [1]
    server.open_gate("start")

    assert gateway.logged(1)[0]["outcome"] == "not_run" and server.calls() == []


def test_a_sub_agent_cannot_spend_the_budget_of_the_agent_that_it_is_named_after(gateway):
    gateway.add_scripted()
    gateway.configure(rules=[ALLOW_ALL, {**ALLOW_ALL, "agents": "billing", "budget": {"calls": 1}}])
    namesake = gateway.delegate(gateway.token("intern"), "billing")

    gateway.call("one__echo", {}, "--token", namesake)
    gateway.call("one__echo", {}, "--token", namesake, status=REFUSED)
    gateway.call("one__echo", {}, "--agent", "billing")


def test_a_retry_that_answers_nothing_is_a_new_call(gateway):
    gateway.add_scripted(script=Script(MODERN))
    client = gateway.http_client(MODERN, token=gateway.token(scope=("--tools", "*", "--max-calls", "1")))
    result = {"resultType": "input_required", "inputRequests": {"a": {"method": ELICIT, "params": {}}}}
    params = {"name": "one__raw", "arguments": {"result": json.dumps(result)}}

    assert client.request("tools/call", params).result["resultType"] == "input_required"
    assert "0 left" in client.request("tools/call", {**params, "inputResponses": {}}).complaint
