"""The gateway as an A2A agent, under the official SDK's client."""

import asyncio
import json

import httpx
import jwt
import pytest
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, SendMessageRequest, SubscribeToTaskRequest
from a2a.utils.errors import TaskNotCancelableError
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict

from support.edges import a2a_message, a2a_request, task_text
from support.gateway import ALLOW_ALL
from support.http_client import fetch
from support.protocol import ELICIT
from support.scripted.script import Script
from support.waiting import until


def tool(name, /, **arguments):
    return {"data": {"tool": name, "arguments": arguments}}


@pytest.fixture
def server(gateway):
    return gateway.add_scripted()


@pytest.fixture
def drive(gateway):
    """Runs a coroutine that is given the SDK's client, and a way to send it a message."""

    async def session(work, streaming):
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {gateway.token()}"}) as http:
            url = gateway.url.replace("/mcp", "/a2a/tools")
            client = await create_client(url, ClientConfig(httpx_client=http, streaming=streaming))

            async def send(part, **members):
                request = ParseDict({"message": a2a_message(part, **members)}, SendMessageRequest())
                async for event in client.send_message(request):
                    yield MessageToDict(event)

            return await work(client, send)

    return lambda work, streaming=True: asyncio.run(session(work, streaming))


@pytest.fixture
def send(gateway):
    token = gateway.token()

    def send(part, **members):
        return a2a_request(gateway, token, "SendMessage", {"message": a2a_message(part, **members)})["result"]["task"]

    return send


def test_the_card_is_signed_and_its_skills_are_the_callers_tools(gateway, server):
    url, (key,) = gateway.url.replace("/mcp", "/a2a/tools"), gateway.records("log", "key")
    verify = create_signature_verifier(lambda *_: jwt.PyJWK(key["jwk"]), ["EdDSA"])

    async def resolve():
        token = gateway.token(scope=("--tools", "one__echo"))
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http:
            return await A2ACardResolver(http, url).get_agent_card(signature_verifier=verify)

    card = asyncio.run(resolve())

    assert [skill.id for skill in card.skills] == ["one__echo"] and card.supported_interfaces[0].url == url
    card.supported_interfaces[0].url = "http://127.0.0.1:1"
    with pytest.raises(InvalidSignaturesError):
        verify(card)
    assert fetch("GET", f"{url}/.well-known/agent-card.json", {}).status == 401


def test_a_message_is_a_call_and_its_task_can_be_read_again(gateway, server, drive):
    async def work(client, send):
        (event,) = [event async for event in send(tool("one__steps", total=2))]
        again = await client.get_task(GetTaskRequest(id=event["task"]["id"]))
        listed = await client.list_tasks(ListTasksRequest())
        return event["task"], MessageToDict(again), [task.id for task in listed.tasks]

    task, again, listed = drive(work, streaming=False)

    assert (task["status"]["state"], task_text(task), task_text(again)) == (
        "TASK_STATE_COMPLETED",
        "stepped",
        "stepped",
    )
    assert listed == [task["id"]] and task["metadata"]["counterfoil/receipt"] == gateway.log()[0]["id"]
    assert '"total":2}' in server.calls()[0].raw.replace(" ", "")


def test_chunks_arrive_before_the_call_ends_and_are_not_sent_twice(add_agent, drive):
    agent = add_agent()

    async def work(_, send):
        events = []
        async for event in send(tool("travel__send_message", message="stream a b wait")):
            events.append(event)
            if sum("artifactUpdate" in event for event in events) == 2:
                agent.open_gate()
        return events

    events = drive(work)

    chunks = [event["artifactUpdate"] for event in events if "artifactUpdate" in event]
    assert [(chunk["artifact"]["parts"], chunk.get("append")) for chunk in chunks] == [
        ([{"text": text}], append) for text, append in [("a", None), ("b", True), ("wait", True)]
    ]
    assert "task" in events[0] and events[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"


def test_cancelling_reaches_the_tool_and_every_stream(gateway, server, drive):
    async def work(client, send):
        stream = send(tool("one__hold", text="held"))
        id = (await anext(stream))["task"]["id"]
        await anext(stream)
        other = client.subscribe(SubscribeToTaskRequest(id=id))
        await anext(other)
        await client.cancel_task(CancelTaskRequest(id=id))
        with pytest.raises(TaskNotCancelableError):
            await client.cancel_task(CancelTaskRequest(id=id))
        return [event async for event in stream][-1], MessageToDict([event async for event in other][-1])

    assert {event["statusUpdate"]["status"]["state"] for event in drive(work)} == {"TASK_STATE_CANCELED"}
    assert until(lambda: server.notes("cancelled"), "the cancellation") == ["held"]
    assert gateway.logged(1)[0]["outcome"] == "cancelled"


def test_a_tools_form_is_input_required(gateway, server_era, send):
    gateway.add_scripted(script=Script(server_era))

    asked = send(tool("one__ask", rounds=[[ELICIT]]))
    done = send({"data": {"name": "Ada"}}, taskId=asked["id"])

    assert (asked["status"]["state"], done["status"]["state"]) == ("TASK_STATE_INPUT_REQUIRED", "TASK_STATE_COMPLETED")
    assert '"action": "accept", "content": {"name": "Ada"}' in task_text(done)


def test_a_message_that_is_sent_again_answers_no_second_question_and_starts_no_second_task(gateway, server, send):
    call = tool("one__ask", rounds=[[ELICIT], [ELICIT]])
    asked = send(call, messageId="first")

    assert send(call, messageId="first")["id"] == asked["id"]
    states = [send({"text": "red"}, taskId=asked["id"], messageId=id)["status"]["state"] for id in "aabb"]
    assert states == ["TASK_STATE_INPUT_REQUIRED"] * 2 + ["TASK_STATE_COMPLETED"] * 2


def test_an_answer_to_a_remote_agent_stays_in_its_run(gateway, add_agent, send):
    agent, run = add_agent(), gateway.line("run", "start")
    asked = send(tool("travel__send_message", message="ask"), metadata={"counterfoil/run": run})

    gateway.run("run", "close", run)

    assert "has been closed" in task_text(send({"text": "Oslo"}, taskId=asked["id"])) and len(agent.seen()) == 1


def test_a_call_that_needs_approval_goes_on_with_the_next_message(gateway, server, send):
    gateway.configure(rules=[{"decision": "ask"}])

    waiting = send(tool("one__echo", text="at last"))
    gateway.run("approve", waiting["metadata"]["counterfoil/pending"]["id"])

    assert waiting["status"]["state"] == "TASK_STATE_AUTH_REQUIRED"
    assert task_text(send({"text": "It is approved."}, taskId=waiting["id"])) == "at last"


def test_each_ending_has_its_state(gateway, server, send):
    gateway.configure(rules=[ALLOW_ALL, {"tools": ["one__count"], "decision": "deny"}])
    chat = send({"text": "What can you do?"})

    states = [send(tool(name))["status"]["state"] for name in ("one__count", "one__none", "one__strict", "one__crash")]

    assert states == ["TASK_STATE_REJECTED"] * 2 + ["TASK_STATE_FAILED"] * 2
    assert chat["status"]["state"] == "TASK_STATE_INPUT_REQUIRED" and "To call a tool" in task_text(chat)
    assert task_text(send({"text": json.dumps(tool("one__echo", text="hi")["data"])}, taskId=chat["id"])) == "hi"


def test_a_caller_sees_only_its_own_tasks(gateway, server):
    token = gateway.token("ana")
    message = a2a_message(tool("one__hold", text="private"), metadata={"counterfoil/token": token})
    params = {"message": message, "configuration": {"returnImmediately": True}}
    id = a2a_request(gateway, token, "SendMessage", params)["result"]["task"]["id"]

    for other in (gateway.token("bo"), gateway.token("ana"), gateway.delegate(token, "helper")):
        for method in ("GetTask", "CancelTask", "SubscribeToTask"):
            assert a2a_request(gateway, other, method, {"id": id})["error"]["code"] == -32001
        assert (
            a2a_request(gateway, other, "SendMessage", {"message": {**message, "taskId": id}})["error"]["code"]
            == -32001
        )
        assert a2a_request(gateway, other, "ListTasks", {})["result"]["tasks"] == []
    own = a2a_request(gateway, token, "GetTask", {"id": id})["result"]
    assert own["status"]["state"] == "TASK_STATE_WORKING" and token not in json.dumps(own)


def test_tasks_are_listed_newest_first_a_page_at_a_time(gateway, server):
    token, query, listed = gateway.token(), {"pageSize": 2}, []
    sent = [a2a_request(gateway, token, "SendMessage", {"message": a2a_message(tool("one__echo"))}) for _ in range(5)]

    for _ in range(3):
        page = a2a_request(gateway, token, "ListTasks", query)["result"]
        listed, query["pageToken"] = listed + page["tasks"], page["nextPageToken"]

    assert [task["id"] for task in listed] == [answer["result"]["task"]["id"] for answer in reversed(sent)]
    assert (page["nextPageToken"], page["totalSize"]) == ("", 5)
