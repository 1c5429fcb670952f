"""A remote A2A agent, built on the official SDK, as a tool."""

import hashlib
import json

import pytest

from support import edges
from support.edges import a2a_message, a2a_request, task_text
from support.gateway import FAILED, REFUSED
from support.waiting import until

TOOL = "travel__send_message"
either_way = pytest.mark.parametrize("streams", [True, False], ids=["streaming", "polled"])


@either_way
def test_it_is_a_tool_at_the_configured_url_whatever_its_card_says(gateway, add_agent, streams):
    add_agent(streams)
    client = gateway.connect()

    assert "Books a flight." in client.tools()[TOOL]["description"]
    assert client.call(TOOL, message="hello").text == "hello"
    assert client.call(TOOL, message="chat").text == "just a message"
    assert client.call(TOOL, message="redraft it").text == "redraft it"
    assert client.call(TOOL, message="stream a b c").text == "abc"
    assert "No seats are left." in client.call(TOOL, message="fail").complaint
    assert "needs a `message`" in client.call(TOOL).complaint
    assert [entry["outcome"] for entry in gateway.log()] == ["ok"] * 4 + ["error", "not_run"]


def test_its_whole_card_is_pinned(gateway, add_agent):
    agent = add_agent()
    gateway.run("lock")
    (agent.folder / "version").write_text("2")

    assert "held" in gateway.call(TOOL, {"message": "hi"}, status=REFUSED).stderr and not agent.seen()
    gateway.run("lock", "--update")
    assert gateway.call(TOOL, {"message": "hi"}).stdout == "hi\n"


@either_way
def test_a_question_is_answered_by_the_caller_that_was_asked_and_no_other(gateway, add_agent, streams):
    agent = add_agent(streams)
    asked = json.loads(gateway.call(TOOL, {"message": "ask"}, "--json").stdout)
    answer = {**asked["_meta"]["counterfoil/input"], "message": "Oslo"}

    assert asked["content"][0]["text"] == "Which city?" and answer["task_id"] in asked["content"][1]["text"]
    assert "not given to this caller" in gateway.call(TOOL, answer, "--agent", "other", status=FAILED).stderr
    assert gateway.call(TOOL, answer).stdout == "Oslo\n"
    assert len({event["context"] for event in agent.seen()}) == 1


def test_a_question_passes_from_the_agent_to_an_a2a_client_and_back(gateway, add_agent):
    agent, token = add_agent(), gateway.token()

    def send(part, **members):
        return a2a_request(gateway, token, "SendMessage", {"message": a2a_message(part, **members)})["result"]["task"]

    kept, dropped = (send({"data": {"tool": TOOL, "arguments": {"message": "ask"}}}) for _ in range(2))

    assert (kept["status"]["state"], task_text(kept)) == ("TASK_STATE_INPUT_REQUIRED", "Which city?")
    assert task_text(send({"text": "Oslo"}, taskId=kept["id"])) == "Oslo"
    a2a_request(gateway, token, "CancelTask", {"id": dropped["id"]})
    until(lambda: agent.seen("cancelled"), "the cancellation")


def test_conversations_are_each_callers_own_and_the_token_stays_here(gateway, add_agent):
    agent, (mine, theirs) = add_agent(), map(gateway.token, ["ana", "bo"])

    for token in (mine, mine, theirs):
        edges.call(gateway, "openai", token, TOOL, {"message": "hi", "conversation": "trip"}, {})

    first, second, third = agent.seen()
    assert first["context"] == second["context"] != third["context"]
    assert first["metadata"]["counterfoil/token_ref"] == gateway.log()[0]["token"] and mine not in json.dumps(first)


@either_way
def test_cancelling_the_call_cancels_the_task(gateway, add_agent, streams):
    agent, client = add_agent(streams), gateway.connect()
    call = client.start("tools/call", {"name": TOOL, "arguments": {"message": "wait"}, "_meta": {"progressToken": 1}})
    client.hear("notifications/progress")

    client.cancel(call)

    until(lambda: agent.seen("cancelled"), "the cancellation")
    assert gateway.logged(1)[0]["outcome"] == "cancelled"


@pytest.mark.parametrize("breaks", [False, True])
def test_a_stream_is_relayed_as_it_arrives_and_its_receipt_says_how_far_it_got(gateway, add_agent, breaks):
    agent, client = add_agent(), gateway.connect()
    params = {"name": TOOL, "arguments": {"message": "stream a b wait"}, "_meta": {"progressToken": 1}}
    call = client.start("tools/call", params)

    def chunks():
        notices = [notice.params.get("_meta", {}) for notice in client.notices("notifications/progress")]
        return [notice["counterfoil/chunk"] for notice in notices if notice]

    until(lambda: len(chunks()) == 2, "two chunks")
    agent.stop() if breaks else agent.open_gate()

    assert client.wait(call).failed == breaks
    (receipt,) = gateway.records("log", "show", "0")
    lines = "".join(json.dumps(chunk, separators=(",", ":")) + "\n" for chunk in chunks()).encode()
    digest, count = hashlib.sha256(bytes.fromhex(receipt["result_salt"]) + lines).hexdigest(), 2 if breaks else 3
    assert receipt["stream"] == {"chunks": count, "bytes": len(lines) - count, "digest": digest, "complete": not breaks}
    assert receipt["outcome"] == ("unknown" if breaks else "ok")


def test_a_budget_cannot_be_got_round_by_streaming(gateway, add_agent):
    add_agent()
    gateway.configure(max_tokens={"*": 100})
    client = gateway.connect()
    params = {"name": TOOL, "arguments": {"message": "long " * 2000}, "_meta": {"progressToken": 1}}

    assert len(client.request("tools/call", params).text) < 1000
    assert all("long" not in notice.raw for notice in client.notices("notifications/progress"))


def test_a_secret_that_is_split_across_chunks_is_masked_and_other_chunks_stay_as_they_were(gateway, add_agent):
    add_agent()
    gateway.set_server("travel", headers={"Authorization": "Bearer sk-9f8e7d6c5b4a"})

    answer = edges.call(
        gateway, "openai", gateway.token(), TOOL, {"message": "stream keys are: sk-9f 8e7d 6c5b4a! yes"}, {}
    )

    assert json.loads(answer.text) == ["keys", "are:", "[secret]!", "yes"]
