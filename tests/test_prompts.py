"""Prompts pass through the same rules as tools, and arguments are completed by the right server."""

from support.gateway import ALLOW_ALL
from support.protocol import INVALID_PARAMS


def complete(client, reference):
    return client.request("completion/complete", {"ref": reference, "argument": {"name": "who", "value": "Ad"}})


def test_prompts_are_named_after_their_server_and_receipted(route):
    route.add_server("one")
    route.add_server("two")
    client = route.connect()

    prompts = client.listing("prompts/list", "prompts")
    reply = client.converse("prompts/get", {"name": "two__greet", "arguments": {"who": "Ada"}})

    assert {"name": "one__greet", "arguments": [{"name": "who"}], "futureField": [1]} in prompts
    assert reply.result["messages"] == [{"role": "user", "content": {"type": "text", "text": "two greets Ada"}}]
    (entry,) = route.gateway.log()
    assert (entry["id"], entry["tool"], entry["arguments"]) == (reply.receipt, "two__greet", {"who": "Ada"})


def test_a_denied_prompt_is_hidden_refused_and_not_completed(route):
    route.gateway.configure(rules=[ALLOW_ALL, {"prompts": ["*__private"], "decision": "deny"}])
    client, server = route.open()

    assert "one__private" not in [prompt["name"] for prompt in client.listing("prompts/list", "prompts")]
    assert client.converse("prompts/get", {"name": "one__private"}).error
    assert [(entry["decision"], entry["outcome"]) for entry in route.gateway.log()] == [("deny", "not_run")]
    complete(client, {"type": "ref/prompt", "name": "one__private"})

    assert server.seen("prompts/get") == server.seen("completion/complete") == []


def test_completion_goes_to_the_owner_of_the_prompt_or_template(route):
    route.add_server("one")
    route.add_server("two")
    client = route.connect()

    of_prompt = complete(client, {"type": "ref/prompt", "name": "two__greet"})
    of_template = complete(client, {"type": "ref/resource", "uri": "memo://two/notes/{topic}"})

    assert of_prompt.result["completion"] == {"values": ["two greet Ad"], "total": 1, "hasMore": False}
    assert of_template.result["completion"]["values"] == ["two memo://two/notes/{topic} Ad"]


def test_an_unknown_prompt_is_an_error(gateway, transport, era):
    gateway.add_scripted()

    assert gateway.connect(transport, era).request("prompts/get", {"name": "greet"}).error["code"] == INVALID_PARAMS


def test_rules_constrain_a_prompts_arguments(gateway):
    rule = {"prompts": ["one__greet"], "args": {"who": {"one_of": ["Ada"]}}, "decision": "allow"}
    gateway.configure(default="deny", rules=[rule])
    gateway.add_scripted()
    client = gateway.connect()

    replies = [
        client.request("prompts/get", {"name": "one__greet", "arguments": {"who": who}}) for who in ("Ada", "Eve")
    ]

    assert [reply.failed for reply in replies] == [False, True]
