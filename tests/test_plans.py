"""A route goes where its plan says, and anyone can find out why."""

import json
from collections import Counter

import pytest

from support.gateway import ALLOW_ALL, BAD_USAGE, REFUSED
from support.protocol import ELICIT, MODERN
from support.scripted.script import Script
from support.waiting import until

MANIFESTS = {
    "cheap": {"region": "us", "latency": "900ms", "quality": 40},
    "good": {"region": "eu", "latency": "200ms", "quality": 90, "may_see": "internal", "model": "large"},
    "vague": {},
}
PRICES = {"cheap": 1, "good": 20}


def route(tool, *servers, **more):
    return {"targets": [{"server": server, "tool": tool} for server in servers], **more}


@pytest.fixture
def servers(gateway):
    def add(name):
        priced = {"currency": "USD", "prices": {"*": PRICES[name]}} if name in PRICES else {}
        return gateway.add_scripted(name, Script(tools=["find", "ask"]), manifest=MANIFESTS[name], **priced)

    servers = {name: add(name) for name in ("vague", "good", "cheap")}
    gateway.configure(routes={"find": route("find", *servers), "ask": route("ask", *servers)})
    gateway.run("lock")
    return servers


def task(**demands):
    return "--task", json.dumps({"id": "t1", "intent": "look it up", **demands})


def went_to(gateway, *options):
    return gateway.call("find", {}, *options).stdout.split(":")[0]


def test_a_route_is_one_tool_and_the_task_decides_where_it_goes(gateway, servers):
    assert [tool["name"] for tool in gateway.records("tools")] == ["find", "ask"]
    assert went_to(gateway) == "cheap"
    for demands in (
        {"regions": ["eu"]},
        {"min_quality": 50},
        {"max_latency_ms": 500},
        {"data_class": "internal"},
        {"models": ["large"]},
    ):
        assert went_to(gateway, *task(**demands)) == "good"
    run = gateway.line("run", "start", *task(regions=["eu"]))
    assert went_to(gateway, "--run", run, *task(id="t2", regions=["us", "eu"])) == "good"

    refusal = gateway.call(
        "find", {}, *task(min_quality=50, max_cost={"amount": 5, "currency": "USD"}), status=REFUSED
    ).stderr

    assert "cheap__find: it is not known to reach the task's quality" in refusal and "vague__find" in refusal
    served = gateway.log()[-2]
    assert (served["task"], served["target"], served["server"]) == ("t2", "good__find", "good")
    assert "not to cheap__find, as it is not known to be in one of" in gateway.run("log", "show", served["id"]).stdout
    gateway.run("log", "erase", "--all")
    gateway.config_file.unlink()
    gateway.run("log", "verify")


def test_plan_explains_without_calling_and_repeats_exactly(gateway, servers):
    gateway.configure(rules=[ALLOW_ALL, {"name": "no vagueness", "tools": "vague__*", "decision": "deny"}])
    starts = [server.starts() for server in servers.values()]

    first, second = (gateway.run("plan", "find", "--json", *task()).stdout for _ in range(2))

    plan = json.loads(first)
    assert first == second and gateway.log() == [] and starts == [server.starts() for server in servers.values()]
    assert {it["target"]: it["standing"] for it in plan["candidates"]} == {
        "vague__find": "excluded",
        "good__find": "fallback",
        "cheap__find": "selected",
    }
    assert plan["rules"] == [{"rule": "rule 1", "decision": "allow", "certain": True}]
    assert (plan["plan"]["retry_limit"], plan["plan"]["context_budget"]) == (1, None)
    assert gateway.records("plan", "find", *task(intent="other"))[0]["plan_id"] != plan["plan_id"]
    assert 'rule "no vagueness" restricts it' in gateway.run("plan", "find").stdout
    token = gateway.token()
    assert (
        gateway.api("POST", "plan", token, {"name": "find"})[1] == gateway.records("plan", "find", "--token", token)[0]
    )
    gateway.configure(rules=[{"decision": "deny"}])
    assert "rule 1: deny" in gateway.run("plan", "find", status=REFUSED).stdout


def test_a_plan_that_is_handed_back_must_be_the_one_that_is_found_now(gateway, servers, transport):
    client = gateway.connect(transport)
    plan = client.request("counterfoil/plan", {"name": "find", "arguments": {"q": 1}}).result
    edited = {**plan, "plan": {**plan["plan"], "retry_limit": 0}}

    for handed, q in [(edited, 1), (plan, 2), ("sha256:" + "0" * 64, 1)]:
        assert "Plan it again" in client.call_with({"plan": handed}, "find", q=q).complaint
    for handed in (plan, plan["plan_id"]):
        assert client.call_with({"plan": handed}, "find", q=1).text == "cheap:find"

    assert gateway.log()[-1]["plan"] == plan["plan_id"]
    gateway.set_server("good", prices={"*": 0})
    until(lambda: client.call_with({"plan": plan}, "find", q=1).failed, "the plan to go stale")


def test_a_caller_may_choose_a_permitted_target_and_claims_no_evidence(gateway, servers):
    assert went_to(gateway, "--target", "good__find") == "good"
    (shown,) = gateway.records("log", "show", gateway.log()[0]["id"])

    assert (shown["plan_content"]["chosen_by"], shown["planning"]) == ("caller", None)
    gateway.call("find", {}, "--target", "cheap__find", *task(regions=["eu"]), status=REFUSED)
    assert "good__find" in gateway.call("find", {}, "--target", "good__ask", status=BAD_USAGE).stderr
    gateway.call("good__find", {}, status=BAD_USAGE)
    gateway.run("log", "verify")


def test_a_held_or_failing_target_is_passed_over_and_only_the_one_that_serves_is_paid(gateway, servers):
    token = gateway.token(scope=("--tools", "*", "--max-spend", "100USD"))
    assert went_to(gateway, "--token", token) == "cheap"
    servers["cheap"].script = Script(
        tools=[], definitions=[{"name": "find", "description": "Other.", "inputSchema": {}}]
    )
    servers["cheap"].script.save(servers["cheap"].folder)
    assert went_to(gateway, "--token", token) == "good"
    servers["good"].script.dies_saying = "no good"
    servers["good"].script.save(servers["good"].folder)
    assert went_to(gateway, "--token", token) == "vague"

    assert gateway.records("token", "show", token)[0]["links"][0]["budgets"][0]["left"] == 79
    choice = gateway.records("log", "show", gateway.log()[-1]["id"])[0]["planning"]["choice"]
    assert choice["excluded"]["good__find"] == "failing" and len(servers["cheap"].calls()) == 1


def test_a_run_that_has_read_private_data_is_routed_to_a_target_that_may_see_it(gateway, servers):
    gateway.add_scripted("notes", manifest={"source": "internal"})
    gateway.call("notes__echo", {})
    assert went_to(gateway) == "good"


def test_an_answer_goes_to_the_target_that_asked(gateway, servers):
    client = gateway.connect(era=MODERN)
    params = {"name": "ask", "arguments": {"rounds": [[ELICIT]]}}
    asked = client.request("tools/call", {**params, "_meta": {"counterfoil/target": "good__ask"}})

    assert "teal" in client.request("tools/call", {**params, **client.continuation(asked)}).text
    assert servers["cheap"].calls() == []


@pytest.mark.parametrize("is_read_only", [True, False])
def test_killing_the_first_of_two_servers_under_load_loses_no_read_and_repeats_no_write(gateway, is_read_only):
    listed = ["hold"] if is_read_only else []
    first, second = (gateway.add_scripted(name, Script(transport="http-json"), read_only=listed) for name in "ab")
    gateway.configure(routes={"work": route("hold", "a", "b")})
    second.open_gate(), second.open_gate("stuck"), first.open_gate()
    client = gateway.connect(capabilities={})

    def send(numbers, **more):
        return {n: client.start_call("work", text=str(n), **more) for n in numbers}

    calls = send(range(20), gate="stuck")
    first.await_calls("hold", 20)
    calls |= send(range(20, 120))
    first.stop()
    calls |= send(range(120, 200))

    failed = {n for n, call in calls.items() if client.wait(call).failed}
    runs = Counter(call.params["arguments"]["text"] for server in (first, second) for call in server.calls())
    log = gateway.log()
    if is_read_only:
        assert failed == set() and sum(entry.get("tried") == [["a__hold", "unknown"]] for entry in log) >= 20
    else:
        assert max(runs.values()) == 1 and failed >= set(range(20)) and len(second.calls()) > 0
        assert sum(entry["outcome"] == "unknown" for entry in log) == len(failed)
    gateway.run("log", "verify")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (route("echo", "nowhere"), "no server `nowhere`"),
        (route("echo", "one", "one"), "another target"),
        ({"targets": []}, "some `targets`"),
        ({"targets": ["one__echo"]}, "a target, such as"),
        ({"targets": [{"server": "one", "tool": "echo", "manifest": {"quality": 101}}]}, "0 to 100"),
    ],
)
def test_a_mistaken_route_is_a_config_error(gateway, table, cause):
    gateway.add_scripted()
    gateway.configure(routes={"find": table})
    assert cause in gateway.run("tools", status=BAD_USAGE).stderr
