"""A tool's output may arrive later, inside a task. It is receipted there, and only its owner can fetch it."""

import pytest

from support.client import EVERY_CAPABILITY, STOCK_ANSWERS
from support.message import text_of
from support.protocol import ELICIT, LEGACY, MODERN, SAMPLE, TASKS_EXTENSION
from support.scripted.exchange import QUESTIONS
from support.scripted.script import Script
from support.waiting import until

WITH_TASKS = {**EVERY_CAPABILITY, "extensions": {TASKS_EXTENSION: {}}}


def begin(client, server="one", **arguments):
    asked = {} if client.modern else {"task": {"ttl": 60000}}
    return client.request("tools/call", {"name": f"{server}__research", "arguments": arguments, **asked}).result


def task_id(created):
    return created.get("task", created).get("taskId")


def look(client, id):
    return client.request("tasks/get", {"taskId": id})


def output(client, id):
    task = until(lambda: task if (task := look(client, id).result)["status"] != "working" else None, "the task's end")
    assert task["status"] == "completed"
    return task["result"] if client.modern else client.request("tasks/result", {"taskId": id}).result


@pytest.fixture
def connect(gateway, transport, era):
    return lambda: gateway.connect(transport, era, capabilities=WITH_TASKS)


def test_a_client_that_takes_tasks_gets_the_output_from_any_server(route):
    server = route.add_server()
    client = route.connect(WITH_TASKS)
    server.open_gate()

    created = begin(client, text="findings")
    result = output(client, task_id(created)) if task_id(created) else created

    assert text_of(result) == "findings" and len(server.calls()) == 1
    assert task_id(created) or route.client_era != route.script.era
    assert route.gateway.log()[-1]["outcome"] == "ok"


def test_a_client_that_does_not_take_tasks_gets_a_plain_result(route):
    client, server = route.open()
    server.open_gate()

    assert client.call("one__research", text="findings").text == "findings"


def test_the_output_is_receipted_when_it_is_fetched(gateway, era, connect):
    server = gateway.add_scripted(script=Script(era))
    client = connect()
    id = task_id(begin(client, text="findings"))
    assert look(client, id).result["status"] == "working"

    server.open_gate()
    output(client, id)
    reply = client.request("tasks/get" if client.modern else "tasks/result", {"taskId": id})

    capabilities = client.hello["capabilities"]
    assert TASKS_EXTENSION in capabilities["extensions"] if client.modern else "tasks" in capabilities
    (entry,) = [entry for entry in gateway.log() if entry["id"] == reply.receipt]
    assert (entry["tool"], entry["outcome"]) == ("one__research", "ok")
    assert "findings" in reply.raw
    gateway.run("log", "verify")


def test_two_servers_may_choose_the_same_task_id(gateway, era, connect):
    for name in ("one", "two"):
        gateway.add_scripted(name, Script(era)).open_gate()
    client = connect()

    ids = [task_id(begin(client, name, text=f"from {name}")) for name in ("one", "two")]

    assert [text_of(output(client, id)) for id in ids] == ["from one", "from two"]


def test_a_task_can_be_cancelled(gateway, era, connect):
    server = gateway.add_scripted(script=Script(era))
    client = connect()
    id = task_id(begin(client, text="doomed"))

    assert not client.request("tasks/cancel", {"taskId": id}).failed

    assert server.notes("cancelled") == ["doomed"]
    assert look(client, id).result["status"] == "cancelled"


@pytest.mark.parametrize("task_era", [LEGACY, MODERN])
def test_a_task_belongs_to_the_agent_that_started_it(gateway, task_era):
    server = gateway.add_scripted(script=Script(task_era), shared=True)
    alice, bob = (gateway.connect("http", task_era, agent, WITH_TASKS) for agent in ("alice", "bob"))
    id = task_id(begin(alice, text="private"))

    for guess in (id, "task-1"):
        assert look(bob, guess).failed and bob.request("tasks/cancel", {"taskId": guess}).failed

    assert server.seen("tasks/cancel") == []
    assert look(alice, id).result["status"] == "working"


def test_a_task_can_ask_for_input(gateway, transport):
    gateway.add_scripted(script=Script(MODERN)).open_gate()
    client = gateway.connect(transport, MODERN, capabilities=WITH_TASKS)
    id = task_id(begin(client, text="painted", question=ELICIT))

    ((key, question),) = look(client, id).result["inputRequests"].items()
    client.request("tasks/update", {"taskId": id, "inputResponses": {key: STOCK_ANSWERS[question["method"]]}})

    assert text_of(output(client, id)) == "painted in teal"


def test_a_task_is_no_way_around_the_ban_on_sampling(gateway):
    gateway.add_scripted(script=Script(MODERN))
    client = gateway.connect(era=MODERN, capabilities=WITH_TASKS)

    reply = look(client, task_id(begin(client, text="sly", question=SAMPLE)))

    assert QUESTIONS[SAMPLE]["messages"][0]["content"]["text"] not in reply.raw


def test_an_unknown_task_is_an_error(gateway, era, connect):
    gateway.add_scripted(script=Script(era))

    assert look(connect(), "no-such-task").error


@pytest.mark.parametrize(("client_era", "task_era"), [(LEGACY, MODERN), (MODERN, LEGACY)])
def test_across_eras_a_tool_that_needs_a_task_is_an_ordinary_call(gateway, transport, client_era, task_era):
    server = gateway.add_scripted(script=Script(task_era))
    client = gateway.connect(transport, client_era)
    doomed = client.start_call("one__survey", text="doomed")
    until(lambda: server.seen("tasks/get") or server.seen("tasks/result"), "the gateway to wait for the task")

    client.cancel(doomed)
    assert until(lambda: server.notes("cancelled"), "the cancellation") == ["doomed"]
    server.open_gate()

    assert client.call("one__survey", text="findings").text == "findings"
