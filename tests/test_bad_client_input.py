"""A bad message gets a clear error, reaches no tool, and does not end the connection."""

import json

import pytest

from support.gateway import ALLOW_ALL
from support.protocol import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR
from support.waiting import until

PARAMS = b'{"name":"one__echo","arguments":{"text":"bad"}}'
CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":%s}' % PARAMS
MALFORMED = {PARSE_ERROR, INVALID_REQUEST}
UNUSABLE = {PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS}

BAD_LINES = {
    "cut-short": (CALL[:-10], {PARSE_ERROR}),
    "prose": (b"hello there", {PARSE_ERROR}),
    "not-utf-8": (CALL.replace(b"bad", b"\xff\xfe"), {PARSE_ERROR}),
    "two-on-a-line": (CALL + CALL, {PARSE_ERROR}),
    "endless-brackets": (b"[" * 100_000, MALFORMED),
    "a-number": (b"42", MALFORMED),
    "an-empty-object": (b"{}", {INVALID_REQUEST}),
    "a-batch": (b"[%s]" % CALL, {INVALID_REQUEST}),
    "an-empty-batch": (b"[]", {INVALID_REQUEST}),
    "an-array-of-fields": (b'["2.0",1,"tools/call",%s]' % PARAMS, {INVALID_REQUEST}),
    "another-version": (CALL.replace(b'"2.0"', b'"1.0"'), {INVALID_REQUEST}),
    "a-null-id": (CALL.replace(b'"id":1', b'"id":null'), {INVALID_REQUEST}),
    "an-object-id": (CALL.replace(b'"id":1', b'"id":{}'), {INVALID_REQUEST}),
    "a-numeric-method": (CALL.replace(b'"tools/call"', b"7"), MALFORMED),
    "a-call-as-a-notification": (CALL.replace(b'"id":1,', b""), {INVALID_REQUEST}),
    "two-methods": (CALL.replace(b'"method"', b'"method":"ping","method"'), MALFORMED),
    "two-params": (CALL.replace(b'"params"', b'"params":{"name":"one__count"},"params"'), MALFORMED),
    "two-names": (CALL.replace(b'"name"', b'"name":"one__count","name"'), UNUSABLE),
    "two-arguments": (CALL.replace(b'"arguments"', b'"arguments":{},"arguments"'), UNUSABLE),
    "no-params": (CALL.replace(b',"params":' + PARAMS, b""), {INVALID_PARAMS}),
    "params-as-a-list": (CALL.replace(PARAMS, b'["one__echo",{}]'), {INVALID_REQUEST, INVALID_PARAMS}),
    "no-name": (CALL.replace(b'"name":"one__echo",', b""), {INVALID_PARAMS}),
    "an-unknown-tool": (CALL.replace(b"one__echo", b"one__nothing"), {INVALID_PARAMS}),
    "a-tool-by-its-own-name": (CALL.replace(b"one__echo", b"echo"), {INVALID_PARAMS}),
}
BAD_ARGUMENTS = {
    "a-duplicate-key": '{"text":"a","text":"b"}',
    "a-duplicate-key-escaped": r'{"text":"a","t\u0065xt":"b"}',
    "a-nested-duplicate-key": '{"list":[{"a":1,"a":2}]}',
    "a-list": '["text"]',
    "a-string": '"text"',
    "too-deep": '{"a":' * 200 + "1" + "}" * 200,
    "deep-enough-to-overflow-a-stack": '{"a":' + "[" * 200_000 + "]" * 200_000 + "}",
}


def assert_unharmed(client, server):
    assert client.call("one__echo", text="good").text == "good"
    assert [call.params["arguments"] for call in server.calls()] == [{"text": "good"}]


@pytest.mark.parametrize("name", BAD_LINES)
def test_a_bad_line(gateway, transport, name):
    line, codes = BAD_LINES[name]
    server = gateway.add_scripted()
    client = gateway.connect(transport)

    error = client.provoke(line).error

    assert error["code"] in codes and error["message"]
    assert_unharmed(client, server)


@pytest.mark.parametrize("name", BAD_ARGUMENTS)
def test_bad_arguments(gateway, transport, era, name):
    server = gateway.add_scripted()
    client = gateway.connect(transport, era)

    assert client.call_verbatim("one__echo", BAD_ARGUMENTS[name]).complaint

    assert_unharmed(client, server)


@pytest.mark.parametrize("twin", ["Name", "ARGUMENTS"])
def test_a_field_that_differs_only_by_case_is_not_forwarded(gateway, twin):
    """Some JSON libraries match keys without regard to case, and would read the unchecked twin."""
    gateway.configure(rules=[ALLOW_ALL, {"tools": ["one__crash"], "decision": "deny"}])
    server = gateway.add_scripted()
    smuggled = "crash" if twin == "Name" else {"text": "unchecked"}

    gateway.connect().request("tools/call", {"name": "one__echo", "arguments": {}, twin: smuggled})

    assert all(twin not in call.params for call in server.calls())


def test_stray_replies_and_unknown_notices_are_ignored(gateway, transport):
    server = gateway.add_scripted()
    client = gateway.connect(transport)

    client.send(id=0, result={})
    client.send(method="notifications/vendor/wipe")
    client.send(method="notifications/cancelled", params={"requestId": {"not": "an id"}})

    assert_unharmed(client, server)
    assert server.seen("notifications/vendor/wipe") == []


def test_blank_lines_and_carriage_returns_are_tolerated(gateway):
    gateway.add_scripted()

    assert gateway.connect().provoke(b"\n\r\n" + CALL + b"\r").text == "bad"


def test_a_reused_id_does_not_cross_replies(gateway, transport):
    server = gateway.add_scripted()
    client = gateway.connect(transport)
    call = client.start_call("one__hold", text="first")
    server.await_calls("hold")

    client.provoke(json.dumps({**json.loads(CALL), "id": call}).encode())
    server.open_gate()

    until(lambda: any(not reply.failed and reply.text == "first" for reply in client.replies(call)), "the first reply")
