"""Rules decide each call, fail closed, and tell the model what would be allowed."""

import itertools

import pytest

from support.gateway import ALLOW_ALL
from support.waiting import until

# A constraint, values that meet it, and values that do not or cannot be judged.
CONSTRAINTS = {
    "equals": ({"equals": 2**53}, [2**53], [2**53 + 1, str(2**53)]),
    "one_of": ({"one_of": ["red", "green"]}, ["red", ["red", "green"]], ["blue", "RED", ["red", "blue"], []]),
    "glob": ({"glob": "*.md"}, ["notes.md"], ["notes.md.exe", 7]),
    "regex": ({"regex": "^[a-z]+$"}, ["abc"], ["abc1", "abc\n1", None]),
    "range": ({"min": 1, "max": 10}, [1, 10, 2.5], [0, 11, 10.5, "5"]),
    "max_length": ({"max_length": 3}, ["abc"], ["abcd"]),
    "host": (
        {"host": "api.example.com"},
        ["https://api.example.com/v1"],
        ["https://api.example.com.evil.example/", "https://api.example.com@evil.example/", "not a url"],
    ),
}


def rule(decision, **args):
    return {"tools": ["one__echo"], **({"args": args} if args else {}), "decision": decision}


def connect(gateway, *rules, default="deny"):
    gateway.configure(default=default, rules=list(rules))
    return gateway.connect(capabilities={})


@pytest.fixture(autouse=True)
def server(gateway):
    return gateway.add_scripted()


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_a_constraint_admits_only_what_meets_it(gateway, server, name):
    constraint, good, bad = CONSTRAINTS[name]
    client = connect(gateway, rule("allow", value=constraint))

    for value in good + bad:
        client.call("one__echo", value=value)
    client.call("one__echo")

    assert [call.params["arguments"]["value"] for call in server.calls()] == good


def test_under_resolves_dots_and_links(gateway, server):
    inside = gateway.folder / "notes"
    inside.mkdir()
    (inside / "door").symlink_to(gateway.folder)
    good = [f"{inside}/a.txt", f"{inside}/new/b.txt"]
    bad = [f"{inside}/../secret", f"{inside}-old/a.txt", f"{inside}/door/secret", "notes/a.txt", "~/a.txt"]
    client = connect(gateway, rule("allow", path={"under": "notes"}))

    for path in good + bad:
        client.call("one__echo", path=path)

    assert [call.params["arguments"]["path"] for call in server.calls()] == good


def test_a_deny_catches_any_element_and_whatever_cannot_be_judged(gateway):
    client = connect(gateway, ALLOW_ALL, rule("deny", **{"options.path": {"under": "/private"}}))
    paths = ["/public/a", ["/public/a", "/private/b"], "relative", 7]

    assert [client.call("one__echo", options={"path": path}).failed for path in paths] == [False, True, True, True]
    assert not client.call("one__echo").failed


def test_a_key_that_differs_from_a_constrained_one_by_case_is_refused(gateway, server):
    client = connect(gateway, ALLOW_ALL, rule("deny", text={"equals": "forbidden"}))

    assert client.call("one__echo", text="fine", Text="forbidden").failed
    assert client.call("one__echo", TEXT="forbidden").failed
    assert server.calls() == []


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_deny_beats_ask_beats_allow_in_any_order(gateway, order):
    rules = [rule("allow"), rule("ask", n={"min": 1}), rule("deny", n={"min": 2})]
    client = connect(gateway, *(rules[place] for place in order))

    for n in range(3):
        client.call("one__echo", n=n)

    decisions = [(entry["decision"], entry["outcome"]) for entry in gateway.log()]
    assert decisions == [("allow", "ok"), ("ask", "not_run"), ("deny", "not_run")]


def test_with_no_rules_a_call_needs_approval(gateway, server):
    gateway.configure(rules=[])

    refusal = gateway.connect(capabilities={}).call("one__echo")

    assert "approval" in refusal.complaint and server.calls() == []
    assert [(entry["id"], entry["decision"]) for entry in gateway.log()] == [(refusal.receipt, "ask")]


def test_a_refusal_says_what_would_be_allowed(gateway):
    client = connect(gateway, rule("allow", colour={"one_of": ["red", "green"]}))

    refusal = client.call("one__echo", colour="blue")

    assert refusal.result["isError"]
    assert all(word in refusal.complaint for word in ("colour", "red", "green"))
    (entry,) = gateway.log()
    assert entry["id"] == refusal.receipt and entry["reason"]


def test_rules_name_agents_and_hide_what_one_could_never_call(gateway, transport):
    gateway.configure(default="deny", rules=[{**rule("allow"), "agents": ["writer-*"]}])
    writer, reader = (gateway.connect(transport, agent=agent) for agent in ("writer-1", "reader"))

    assert (list(writer.tools()), list(reader.tools())) == (["one__echo"], [])
    assert [client.call("one__echo").failed for client in (writer, reader)] == [False, True]


def test_a_rule_that_names_no_known_tool_or_argument_draws_a_warning(gateway):
    typos = [{"tools": ["one__ecko"]}, {"tools": ["one__locate"], "args": {"regoin": {"equals": "north"}}}]
    connect(gateway, *({**typo, "decision": "allow"} for typo in typos)).tools()

    until(lambda: all(typo in gateway.servings[-1].stderr for typo in ("one__ecko", "regoin")), "both warnings")
