"""An allowed call carries exactly what it would on a direct connection."""

import json

import pytest

from support.protocol import MODERN, RECEIPT_KEY
from support.scripted.script import Script

NUMBERS = [str(2**53 + 1), str(2**64 + 1), str(-(10**40)), "0.1000000000000000000001", "1.50", "1E400", "-0.0"]
WORDS = 'naïve 日本語 🦀 \u2028 \u0085 \x00 "quoted" back\\slash\r\nnext line'


def test_numbers_keep_their_digits(route):
    client, server = route.open()
    numbers = "[" + ",".join(NUMBERS) + "]"

    client.call_verbatim("one__echo", f'{{"n":{numbers}}}')
    reply = client.call("one__raw", result=f'{{"content":[],"structuredContent":{{"n":{numbers}}}}}')

    assert numbers in server.calls("echo")[0].raw
    assert numbers in reply.raw


def test_unknown_fields_in_a_result_survive(route):
    client, _ = route.open()
    content = [{"type": "text", "text": "x", "annotations": {"audience": ["robot"]}}, {"type": "hologram", "depth": 3}]
    sent = {"content": content, "futureField": None, "isError": False, "_meta": {"example.com/key": [1]}}

    reply = client.call("one__raw", result=json.dumps(sent))

    assert {key: reply.result[key] for key in sent} == {
        **sent,
        "_meta": {**reply.result["_meta"], "example.com/key": [1]},
    }
    assert reply.result["_meta"][RECEIPT_KEY] == route.gateway.log()[0]["id"]
    if client.modern:
        assert reply.result["resultType"] == "complete"


def test_unknown_fields_in_a_request_survive(route):
    client, server = route.open()
    meta = {"example.com/trace": {"id": 2**64 + 1}}

    client.request("tools/call", {"name": "one__echo", "arguments": {"none": None}, "future": [1], "_meta": meta})

    (call,) = server.calls()
    assert call.params["arguments"] == {"none": None} and call.params["future"] == [1]
    assert call.params["_meta"]["example.com/trace"] == meta["example.com/trace"]


def test_a_protocol_error_keeps_its_code_and_data(route):
    client, _ = route.open()

    error = client.call("one__fail").error

    assert (error["code"], error["message"], error["data"]["retryAfter"]) == (-32010, "quota spent", 30)
    assert [entry["outcome"] for entry in route.gateway.log()] == ["error"]


def test_characters_split_across_reads(route):
    route.add_server(quirks={"dribbles": True, "tools": ["echo"], "tools_only": True})

    assert route.connect().call("one__echo", text=WORDS).text == WORDS


def test_five_megabytes_each_way(route):
    client, _ = route.open()
    big = "abcdefghi " * 500_000

    came_back_whole = client.call("one__echo", text=big).text == big

    assert came_back_whole
    assert client.call("one__echo", text="small").text == "small"


def test_a_slow_call_does_not_block_a_fast_one(route):
    client, server = route.open()
    slow = client.start_call("one__hold", text="slow")
    server.await_calls("hold")

    assert client.call("one__echo", text="fast").text == "fast"

    assert not client.replies(slow)
    server.open_gate()
    assert client.wait(slow).text == "slow"


def test_a_server_keeps_its_state_between_calls(route):
    client, _ = route.open()

    assert [client.call("one__count").text for _ in range(3)] == ["1", "2", "3"]


def test_request_ids_keep_their_type_and_value(gateway, transport, era):
    server = gateway.add_scripted()
    client = gateway.connect(transport, era)
    ids = [1, "1", 0, -1, "", "null", "ü\n", 2**53 + 1, 2**64 + 1]

    for id in ids:
        client.start("tools/call", {"name": "one__hold", "arguments": {"text": repr(id)}}, id)
    server.await_calls("hold", len(ids))
    server.open_gate()

    assert [client.wait(id).text for id in ids] == [repr(id) for id in ids]


def test_clients_that_use_the_same_ids_get_their_own_replies(gateway, era):
    server = gateway.add_scripted()
    clients = {name: gateway.connect("http", era) for name in ("first", "second")}

    for name, client in clients.items():
        client.start("tools/call", {"name": "one__hold", "arguments": {"text": name}, "_meta": {"progressToken": 7}}, 7)
    server.await_calls("hold", 2)
    server.open_gate()

    for name, client in clients.items():
        assert client.wait(7).text == name
        assert [notice.params["message"] for notice in client.notices("notifications/progress")] == [name]


def test_unknown_fields_in_a_definition_survive(gateway, transport, era):
    schema = {
        "type": "object",
        "properties": {"z": {"maximum": 2**64 + 1}, "a": {"$ref": "#/$defs/a"}},
        "$defs": {"a": {}},
    }
    definition = {
        "name": "ornate",
        "title": "Ornate",
        "inputSchema": schema,
        "outputSchema": {"type": "object", "required": ["n"]},
        "icons": [{"src": "data:image/png;base64,AA=="}],
        "annotations": {"readOnlyHint": True, "vendorHint": 7},
        "_meta": {"example.com/tier": "gold"},
        "futureField": [1, None],
    }
    gateway.add_scripted(script=Script(definitions=[definition]))

    listed = gateway.connect(transport, era).tools()["one__ornate"]

    assert listed == {**definition, "name": "one__ornate"}
    assert list(listed["inputSchema"]["properties"]) == ["z", "a"]


def test_a_tool_error_survives_its_output_schema(gateway, transport):
    gateway.add_scripted()

    assert gateway.connect(transport).call("one__strict").complaint == "disk is full"


def test_a_server_cannot_name_its_own_receipt(gateway, transport):
    gateway.add_scripted()
    forged = {"content": [], "_meta": {RECEIPT_KEY: "forged"}}

    reply = gateway.connect(transport).call("one__raw", result=json.dumps(forged))

    assert reply.receipt == gateway.log()[0]["id"] and "forged" not in reply.raw


def test_a_call_may_leave_out_its_arguments(gateway, transport, era):
    gateway.add_scripted()

    assert gateway.connect(transport, era).request("tools/call", {"name": "one__count"}).text == "1"


def test_escapes_in_a_request_mean_what_json_says(gateway, transport):
    gateway.add_scripted()
    params = rb'{"n\u0061me":"one__ech\u006f","arguments":{"text":"\ud83e\udd80"}}'
    line = rb'{"jsonrpc":"2.0","id":1,"method":"tools\/call","params":%s}' % params

    assert gateway.connect(transport).provoke(line).text == "🦀"


def test_an_indented_request_reaches_a_stdio_server_as_one_line(gateway):
    server = gateway.add_scripted()

    reply = gateway.connect("http").call_verbatim("one__echo", '{\r\n  "text": "two\\nlines"\n}')

    assert reply.text == "two\nlines" and len(server.calls()) == 1


@pytest.mark.parametrize("server_transport", ["http", "http-json"])
def test_an_indented_result_reaches_the_client_as_one_message(gateway, transport, server_transport):
    gateway.add_scripted(script=Script(MODERN, server_transport))
    result = json.dumps({"resultType": "complete", "content": [{"type": "text", "text": "a\nb"}]}, indent=2)
    params = {"name": "one__raw", "arguments": {"result": result}, "_meta": {"progressToken": 1}}

    assert gateway.connect(transport).request("tools/call", params).text == "a\nb"


def test_large_calls_in_both_directions_at_once_do_not_deadlock(gateway, transport):
    gateway.add_scripted()
    client = gateway.connect(transport)

    calls = {digit: client.start_call("one__echo", text=digit * 1_000_000) for digit in "0123456789"}

    assert all(client.wait(call).text == digit * 1_000_000 for digit, call in calls.items())


def test_half_a_surrogate_pair_passes_both_ways(gateway, transport):
    """JavaScript writes one whenever it cuts a string in the middle of an emoji."""
    server = gateway.add_scripted()
    client = gateway.connect(transport)
    cut = r'"cut \ud83e"'

    assert client.call_verbatim("one__count", f'{{"text":{cut}}}').text == "1"
    reply = client.call("one__raw", result=f'{{"content":[{{"type":"text","text":{cut}}}]}}')

    assert cut in server.calls()[0].raw and cut in reply.raw
    gateway.run("log", "verify")


def test_a_deeply_nested_result_arrives(gateway, transport):
    gateway.add_scripted()
    nested = "[" * 500 + "]" * 500

    reply = gateway.connect(transport).call("one__raw", result=f'{{"content":[],"structuredContent":{{"a":{nested}}}}}')

    assert nested in reply.raw
