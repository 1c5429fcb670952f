"""Whatever a server writes costs at most that call or that tool, with a clear error and no hang."""

import json
import time

import pytest

from support.scripted.script import Script
from support.waiting import until

GOOD_REPLY = '{"jsonrpc":"2.0","id":@ID,"result":{"content":[{"type":"text","text":"first"}]}}'
NOISES = {
    "a-log-line": "still working\n",
    "a-json-log-line": '{"level":"info","msg":"still working"}\n',
    "not-utf-8": "\xff\xfe\x80 \x1b[31mred\x1b[0m\n",
    "blank-lines": "\n\r\n",
    "a-bare-value": "42\n[]\nnull\n",
    "an-open-brace": "{ starting\n",
}
BROKEN_REPLIES = {
    "cut-short": GOOD_REPLY[:-8],
    "not-utf-8": GOOD_REPLY.replace("first", "\xff\xfe"),
    "a-stray-quote-before-its-id": '{"result":{"content":[{"type":"text","text":"a"quote"}]},"jsonrpc":"2.0","id":@ID}',
    "not-a-number": '{"jsonrpc":"2.0","id":@ID,"result":{"content":[],"structuredContent":{"n":NaN}}}',
    "neither-result-nor-error": '{"jsonrpc":"2.0","id":@ID}',
    "a-result-that-is-no-object": '{"jsonrpc":"2.0","id":@ID,"result":"done"}',
    "a-null-result": '{"jsonrpc":"2.0","id":@ID,"result":null}',
    "an-error-that-is-no-object": '{"jsonrpc":"2.0","id":@ID,"error":"oops"}',
}
BROKEN_DEFINITIONS = {
    "a-schema-that-will-not-compile": {
        "name": "odd",
        "inputSchema": {"type": "object", "properties": {"a": {"pattern": "("}}},
    },
    "a-schema-that-refers-to-itself": {"name": "odd", "inputSchema": {"$ref": "#"}},
    "a-schema-that-is-no-object": {"name": "odd", "inputSchema": 7},
    "no-schema": {"name": "odd"},
    "no-name": {"inputSchema": {"type": "object"}},
    "a-numeric-name": {"name": 7, "inputSchema": {"type": "object"}},
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_on_stdout_is_skipped(gateway, transport, noise):
    gateway.add_scripted(script=Script(noise=NOISES[noise], line_end="\r\n"))

    assert gateway.connect(transport).call("one__echo", text="hi").text == "hi"


@pytest.mark.parametrize(
    "prefix", ["working... ", "\xef\xbb\xbf", "\x1b[0m"], ids=["words", "byte-order-mark", "colour"]
)
def test_a_reply_with_noise_on_its_own_line_does_not_hang(gateway, prefix):
    gateway.add_scripted()

    reply = gateway.connect().call("one__emit", lines=[prefix + GOOD_REPLY])

    assert reply.failed or reply.text == "first"


def test_a_doubled_reply_is_delivered_once(gateway, transport):
    gateway.add_scripted()
    client = gateway.connect(transport)

    call = client.start_call("one__emit", lines=[GOOD_REPLY, GOOD_REPLY.replace("first", "second")])
    client.wait(call)

    assert client.call("one__echo", text="next").text == "next"
    assert [reply.text for reply in client.replies(call)] == ["first"]
    assert len(gateway.log()) == 2


def test_stray_messages_are_dropped(gateway, transport):
    gateway.add_scripted()
    client = gateway.connect(transport)
    strays = [GOOD_REPLY.replace("@ID", id).replace("first", "stray") for id in ("987654", '"stray"', "null")]
    strays.append('{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"stray","progress":1}}')

    assert client.call("one__emit", lines=[*strays, GOOD_REPLY]).text == "first"

    assert not any("stray" in message.raw for message in client.inbox)


def test_a_server_cannot_answer_for_another(gateway):
    victim = gateway.add_scripted("victim")
    gateway.add_scripted("one")
    client = gateway.connect()
    call = client.start_call("victim__hold", text="genuine")
    victim.await_calls("hold")
    ids = {json.dumps(call), json.dumps(victim.calls()[0]["id"])}

    client.call("one__emit", lines=[*(GOOD_REPLY.replace("@ID", id) for id in ids), GOOD_REPLY])
    victim.open_gate()

    assert client.wait(call).text == "genuine"


@pytest.mark.parametrize("reply", BROKEN_REPLIES)
def test_a_reply_that_cannot_be_read_fails_only_its_call(gateway, transport, reply):
    server = gateway.add_scripted()
    client = gateway.connect(transport)
    bystander = client.start_call("one__hold", text="unharmed")
    server.await_calls("hold")

    broken = client.call("one__emit", lines=[BROKEN_REPLIES[reply]])

    assert broken.complaint
    server.open_gate()
    assert client.wait(bystander).text == "unharmed"
    assert [entry["outcome"] == "ok" for entry in gateway.log()] == [False, True]


@pytest.mark.parametrize("definition", BROKEN_DEFINITIONS)
def test_a_broken_definition_costs_at_most_its_tool(gateway, transport, definition):
    gateway.add_scripted(script=Script(tools=["echo"], definitions=[BROKEN_DEFINITIONS[definition]]))
    client = gateway.connect(transport)

    tools = client.tools()

    assert tools.keys() - {"one__odd"} == {"one__echo"}
    assert all(isinstance(tool["inputSchema"], dict) for tool in tools.values()), "an SDK would reject the whole list"
    assert client.call("one__echo", text="hi").text == "hi"


def test_a_reader_that_stalls_gets_back_pressure(gateway, transport):
    count, size = 2000, 100_000
    server = gateway.add_scripted()
    client = gateway.connect(transport)
    client.call("one__echo")
    before = gateway.servings[-1].peak_memory()
    client.reading.clear()
    params = {"name": "one__torrent", "arguments": {"count": count, "size": size}, "_meta": {"progressToken": 1}}

    call = client.start("tools/call", params)
    await_standstill(lambda: len(server.notes("poured")))

    assert gateway.servings[-1].peak_memory() - before < count * size / 3
    client.reading.set()
    assert client.wait(call).text == "poured"


def await_standstill(measure):
    last = until(measure, "the first message")
    for _ in range(100):
        time.sleep(0.3)
        if last == (last := measure()):
            return
