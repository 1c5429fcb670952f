"""Two small tools stand for a long list, and give a caller nothing that the list would not."""

import json

import pytest

from support.gateway import ALLOW_ALL


@pytest.fixture
def server(gateway):
    gateway.configure(tool_search=True)
    return gateway.add_scripted()


def found(client, query, evidence=None):
    return [tool["name"] for tool in json.loads(client.call_with(evidence or {}, "tool_search", query=query).text)]


def test_search_returns_whole_definitions_and_call_runs_them(gateway, server, transport, era):
    client = gateway.connect(transport, era)

    assert list(client.tools()) == ["tool_search", "tool_call"]
    assert "from: one" in client.tools()["tool_search"]["description"]
    (locate,) = json.loads(client.call("tool_search", query="locating a region", limit=1).text)
    assert locate["name"] == "one__locate" and "region" in locate["inputSchema"]["properties"]
    assert client.call("tool_call", name="one__locate", arguments={"region": "eu"}).text == "eu"
    assert client.call("one__echo", text="directly").text == "directly"
    assert [entry["tool"] for entry in gateway.log()] == ["tool_search", "one__locate", "one__echo"]


def test_only_what_the_caller_may_use_is_found_and_rules_judge_the_real_tool(gateway, server):
    rules = [{"tools": ["one__echo"], "args": {"text": {"equals": "ok"}}}, {"tools": ["one__count", "one__bulk"]}]
    gateway.configure(default="deny", rules=[rule | ALLOW_ALL for rule in rules])
    client = gateway.http_client(token=gateway.token(scope=("--tools", "one__echo", "one__count", "one__crash"))).open()
    run = gateway.line("run", "start", "--tools", "one__count")

    assert sorted(found(client, "one")) == ["one__count", "one__echo"]
    assert found(client, "one", {"run": run}) == ["one__count"] and "one__bulk" not in found(client, "one__bulk")
    for name, arguments in [("one__echo", {"text": "no"}), ("one__bulk", {}), ("one__crash", {}), ("tool_call", {})]:
        assert client.call("tool_call", name=name, arguments=arguments).failed
    assert server.calls() == []


def test_odd_input_is_only_text(gateway, server):
    client = gateway.connect()

    assert found(client, '"echo" OR NEAR( * -') == ["one__echo"] and found(client, "") == []
    assert "`name`" in client.call("tool_call", name="one__echo", text="misplaced").complaint
    assert "must be an object" in client.call("tool_call", name="one__echo", arguments="{}").complaint
    assert "query" in client.call("tool_search").complaint
