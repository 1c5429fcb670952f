"""What a server says during a call reaches that call's client, in order, before the result."""

from support.protocol import LOG_LEVEL_KEY, MODERN
from support.scripted.script import Script

PROGRESS = "notifications/progress"
MESSAGE = "notifications/message"


def chatter(client, level, **arguments):
    params = {"name": "one__chatter", "arguments": arguments}
    if client.modern:
        params["_meta"] = {LOG_LEVEL_KEY: level}
    else:
        assert client.request("logging/setLevel", {"level": level}).result == {}
    return client.request("tools/call", params)


def test_progress_keeps_its_token_and_its_order(route):
    client, _ = route.open()

    for token in ("p", 0):
        client.inbox.clear()
        client.request(
            "tools/call", {"name": "one__steps", "arguments": {"total": 20}, "_meta": {"progressToken": token}}
        )

        *notices, reply = client.inbox
        assert reply.text == "stepped"
        assert [notice.params for notice in notices] == [
            {"progressToken": token, "progress": step, "total": 20, "message": f"step {step}"} for step in range(1, 21)
        ]


def test_progress_arrives_while_the_call_is_open(route):
    client, server = route.open()

    call = client.start(
        "tools/call", {"name": "one__hold", "arguments": {"text": "half"}, "_meta": {"progressToken": 1}}
    )

    assert client.hear(PROGRESS).params["message"] == "half"
    server.open_gate()
    assert client.wait(call).text == "half"


def test_no_progress_is_sent_unasked(route):
    client, _ = route.open()

    assert client.call("one__steps", total=3).text == "stepped"
    assert client.notices(PROGRESS) == []


def test_log_messages_are_filtered_by_the_clients_level(route):
    client, _ = route.open()

    chatter(client, "warning")
    client.hear(MESSAGE, 2)
    chatter(client, "debug")
    client.hear(MESSAGE, 5)

    messages = [notice.params for notice in client.notices(MESSAGE)]
    assert [message["level"] for message in messages] == ["warning", "error", "debug", "warning", "error"]
    assert messages[0]["data"] == {"said": "warning"}


def test_an_old_client_hears_log_messages_without_asking(gateway, transport):
    gateway.add_scripted()
    client = gateway.connect(transport)

    client.call("one__chatter")

    assert client.hear(MESSAGE).params["logger"] == "one"


def test_a_new_client_hears_no_log_messages_unless_it_asks(gateway, transport, server_era):
    gateway.add_scripted(script=Script(server_era))
    client = gateway.connect(transport, MODERN)

    client.call("one__chatter")

    assert client.notices(MESSAGE) == []


def test_one_agents_log_messages_do_not_reach_another(gateway, era, server_era):
    gateway.add_scripted(script=Script(server_era))
    clients = {agent: gateway.connect("http", era, agent) for agent in ("alice", "bob")}

    for agent, client in 2 * list(clients.items()):
        chatter(client, "error", text=agent)

    for agent, client in clients.items():
        client.hear(MESSAGE, 2)
        assert [notice.params["data"]["said"] for notice in client.notices(MESSAGE)] == [agent, agent]
