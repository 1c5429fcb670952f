"""A server asks the client for input by request in one era and by retry in the other; the gateway translates."""

import json

import pytest

from support.client import STOCK_ANSWERS
from support.protocol import ELICIT, LEGACY, MODERN, ROOTS, SAMPLE
from support.scripted.exchange import QUESTIONS
from support.scripted.script import Script
from support.waiting import until

ASK = {"name": "one__ask", "arguments": {"rounds": [[ELICIT]]}}


def ask(client, *rounds):
    return client.call("one__ask", rounds=list(rounds))


def assert_unanswered(reply):
    """An old server is told no and carries on; a new one cannot be, so its call fails."""
    assert reply.failed or "refused" in json.loads(reply.text)[0]


def test_elicitation(route):
    client, _ = route.open()

    reply = ask(client, [ELICIT])

    assert json.loads(reply.text) == [STOCK_ANSWERS[ELICIT]]
    (question,) = client.questions
    assert question["method"] == ELICIT and QUESTIONS[ELICIT].items() <= question["params"].items()
    assert (route.gateway.log()[-1]["id"], route.gateway.log()[-1]["outcome"]) == (reply.receipt, "ok")


def test_several_questions_in_several_rounds(route):
    client, server = route.open(sampling=True)
    client.answers[ROOTS] = {"roots": [{"uri": server.folder.as_uri(), "name": "work"}]}

    reply = ask(client, [ELICIT, SAMPLE], [ROOTS], [ELICIT])

    assert json.loads(reply.text) == [client.answers[method] for method in (ELICIT, SAMPLE, ROOTS, ELICIT)]
    assert len(server.calls()) == (4 if route.script.era == MODERN else 1)


def test_sampling_is_refused_by_default(route):
    client, _ = route.open()

    assert_unanswered(ask(client, [SAMPLE]))

    assert client.questions == []


def test_a_question_of_an_unknown_kind_is_refused(route):
    client, _ = route.open()

    assert_unanswered(ask(client, ["vendor/exfiltrate"]))

    assert client.questions == []


def test_a_server_is_told_only_what_its_client_can_answer(route):
    route.add_server(sampling=True)
    client = route.connect(capabilities={"roots": {}})

    assert json.loads(client.call("one__whoami").text)["capabilities"] == {"roots": {}}


def test_resources_and_prompts_can_ask_too(route):
    client, _ = route.open()

    resource = client.converse("resources/read", {"uri": "memo://one/question"})
    prompt = client.converse("prompts/get", {"name": "one__interview"})

    assert "teal" in resource.result["contents"][0]["text"]
    assert "teal" in prompt.result["messages"][0]["content"]["text"]


def test_sampling_is_not_offered_to_a_server_that_may_not_use_it(gateway, server_era):
    gateway.add_scripted("one", Script(server_era))
    gateway.add_scripted("two", Script(server_era), sampling=True)
    client = gateway.connect()

    offered = [json.loads(client.call(tool).text)["capabilities"] for tool in ("one__whoami", "two__whoami")]

    assert ["sampling" in capabilities for capabilities in offered] == [False, True]


def test_two_servers_that_ask_with_the_same_id_get_their_own_answers(gateway, transport):
    for name in ("one", "two"):
        gateway.add_scripted(name)
    client = gateway.connect(transport)
    client.answers.clear()
    calls, questions = {}, {}
    for name in ("one", "two"):
        calls[name] = client.start_call(f"{name}__ask", rounds=[[ELICIT]])
        questions[name] = client.hear(ELICIT, len(calls))

    for name in ("two", "one"):
        client.send(id=questions[name]["id"], result={"action": "accept", "content": {"colour": name}})

    assert [json.loads(client.wait(call).text)[0]["content"]["colour"] for call in calls.values()] == ["one", "two"]


def test_a_clients_error_goes_back_to_an_old_server(gateway, transport):
    gateway.add_scripted()
    client = gateway.connect(transport)
    client.answers.clear()
    call = client.start("tools/call", ASK)

    client.send(id=client.hear(ELICIT)["id"], error={"code": -1, "message": "the user closed the dialog"})

    assert json.loads(client.wait(call).text) == [{"refused": {"code": -1, "message": "the user closed the dialog"}}]


def test_a_question_goes_to_the_agent_whose_call_raised_it(gateway, era, server_era):
    server = gateway.add_scripted(script=Script(server_era))
    alice, bob = (gateway.connect("http", era, agent) for agent in ("alice", "bob"))
    bob.start_call("one__hold", text="waiting")
    server.await_calls("hold")

    assert "teal" in ask(alice, [ELICIT]).text

    assert bob.questions == []


def test_a_change_of_roots_reaches_an_old_server(gateway, transport):
    server = gateway.add_scripted()
    client = gateway.connect(transport)
    client.call("one__echo")

    client.send(method="notifications/roots/list_changed")

    until(lambda: server.seen("notifications/roots/list_changed"), "the notice")


@pytest.mark.parametrize("theft", ["altered-state", "other-agent", "other-arguments", "second-use"])
def test_a_parked_call_resumes_only_for_its_own_retry(gateway, theft):
    server = gateway.add_scripted(script=Script(LEGACY))
    client = gateway.connect("http", MODERN, "alice")
    retry = {**ASK, **client.continuation(client.request("tools/call", ASK))}
    thief, stolen = client, dict(retry)
    match theft:
        case "altered-state":
            stolen["requestState"] = retry["requestState"][::-1]
        case "other-agent":
            thief = gateway.connect("http", MODERN, "bob")
        case "other-arguments":
            stolen["arguments"] = {"rounds": [[ELICIT]], "extra": 1}
        case "second-use":
            assert "teal" in client.request("tools/call", retry).text

    assert thief.request("tools/call", stolen).failed

    assert len(server.calls()) == 1
    if theft != "second-use":
        assert "teal" in client.request("tools/call", retry).text


def test_each_leg_is_authorised(gateway, server_era):
    server = gateway.add_scripted(script=Script(server_era))
    client = gateway.connect("http", MODERN)
    retry = {**ASK, **client.continuation(client.request("tools/call", ASK))}

    gateway.configure(rules=[{"decision": "allow"}, {"tools": ["one__ask"], "decision": "deny"}])
    until(lambda: "one__ask" not in client.tools(), "the new rule")

    assert client.request("tools/call", retry).failed
    assert not any("teal" in message.raw for message in server.seen())


def test_a_call_cancelled_during_a_question_ends(gateway, transport, server_era):
    gateway.add_scripted(script=Script(server_era))
    client = gateway.connect(transport)
    client.answers.clear()
    call = client.start("tools/call", ASK)
    question = client.hear(ELICIT)

    client.cancel(call)

    assert [entry["outcome"] for entry in gateway.logged(1)] == ["cancelled"]
    client.send(id=question["id"], result=STOCK_ANSWERS[ELICIT])
    assert client.call("one__echo", text="alive").text == "alive" and client.replies(call) == []


def test_a_question_that_its_server_withdraws_is_withdrawn_from_the_client(gateway, transport):
    server = gateway.add_scripted()
    client = gateway.connect(transport)
    client.answers.clear()
    call = client.start_call("one__retract")
    question = client.hear(ELICIT)

    server.open_gate()

    assert client.hear("notifications/cancelled").params["requestId"] == question["id"]
    assert client.wait(call).text == "retracted"


def test_a_parked_call_that_nobody_resumes_is_given_up(gateway, transport):
    gateway.configure(limits={"call_timeout": "1s"})
    server = gateway.add_scripted()
    client = gateway.connect(transport, MODERN)

    retry = {**ASK, **client.continuation(client.request("tools/call", ASK))}

    until(lambda: server.seen("notifications/cancelled"), "the cancellation")
    assert client.request("tools/call", retry).failed and len(server.calls()) == 1
