"""Each side hears only its own era, whichever the other speaks."""

import pytest

from support.client import INFO
from support.protocol import (
    CAPABILITIES_KEY,
    INVALID_PARAMS,
    LEGACY,
    METHOD_NOT_FOUND,
    MODERN,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
)
from support.scripted.script import Script

HANDSHAKE_VERSIONS = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY]


def test_a_call_crosses_and_is_receipted(route):
    client, server = route.open()

    reply = client.call("one__echo", text="hi")

    assert reply.text == "hi"
    assert [(entry["id"], entry["outcome"]) for entry in route.gateway.log()] == [(reply.receipt, "ok")]
    assert (VERSION_KEY in server.calls()[0].params.get("_meta", {})) == (route.script.era == MODERN)


def test_the_servers_features_are_announced(route):
    client, _ = route.open()

    capabilities = client.hello["capabilities"]

    assert {"tools", "prompts", "resources", "completions", "logging"} <= capabilities.keys()
    assert capabilities["tools"]["listChanged"] and capabilities["resources"]["subscribe"]


def test_a_method_that_cannot_be_judged_is_refused(route):
    client, server = route.open()

    assert client.request("vendor/wipe").error["code"] == METHOD_NOT_FOUND
    assert server.seen("vendor/wipe") == []


@pytest.mark.parametrize("version", HANDSHAKE_VERSIONS)
def test_every_handshake_version_is_spoken_on_both_sides(gateway, transport, version):
    gateway.add_scripted(script=Script(version))
    client = gateway.connect(transport, version)

    assert client.hello["protocolVersion"] == version
    assert client.request("ping").result == {}
    assert client.call("one__echo", text="hi").text == "hi"


def test_an_unknown_handshake_version_is_answered_with_a_known_one(gateway, transport):
    assert gateway.connect(transport, "1999-01-01").hello["protocolVersion"] == LEGACY


def test_a_new_client_is_told_how_long_and_by_whom_results_may_be_cached(gateway, transport, server_era):
    gateway.add_scripted(script=Script(server_era))
    client = gateway.connect(transport, MODERN)
    lists = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"]

    results = [client.request(method).result for method in lists]
    read = client.request("resources/read", {"uri": "memo://one/greeting"}).result

    assert MODERN in client.hello["supportedVersions"]
    for result in (client.hello, read, *results):
        assert result["resultType"] == "complete" and result["ttlMs"] >= 0
    assert {result["cacheScope"] for result in results} == {"private"}, "lists are filtered for their caller"


def test_a_new_client_needs_no_greeting(gateway, transport, server_era):
    gateway.add_scripted(script=Script(server_era))
    client = (gateway.stdio_client if transport == "stdio" else gateway.http_client)(MODERN)

    assert client.call("one__echo", text="hi").text == "hi"


def test_a_client_may_probe_for_the_new_era_and_then_shake_hands(gateway):
    gateway.add_scripted()
    client = gateway.connect("stdio", MODERN)

    client.era = LEGACY

    assert client.open().call("one__echo", text="hi").text == "hi"


def test_an_unknown_version_is_refused_with_the_known_ones(gateway):
    error = gateway.connect("stdio", MODERN).request("tools/list", {"_meta": {VERSION_KEY: "2099-01-01"}}).error

    assert error["code"] == UNSUPPORTED_VERSION
    assert MODERN in error["data"]["supported"] and error["data"]["requested"] == "2099-01-01"


def test_a_new_request_must_state_its_capabilities(gateway, transport):
    client = gateway.connect(transport, MODERN)

    client.send(id=1, method="tools/list", params={"_meta": {VERSION_KEY: MODERN}})

    assert client.wait(1).error["code"] == INVALID_PARAMS


@pytest.mark.parametrize("method", ["ping", "logging/setLevel", "resources/subscribe", "initialize"])
def test_methods_that_the_new_era_dropped_are_refused_in_it(gateway, transport, method):
    gateway.add_scripted()
    params = {"level": "info", "uri": "memo://one/greeting", "clientInfo": INFO}

    assert gateway.connect(transport, MODERN).request(method, params).error["code"] == METHOD_NOT_FOUND


def test_a_new_server_learns_what_each_caller_can_do(gateway, transport, era):
    server = gateway.add_scripted(script=Script(MODERN))

    for capabilities in ({}, {"elicitation": {"form": {}}}):
        gateway.connect(transport, era, capabilities=capabilities).call("one__echo")

    declared = [call.params["_meta"][CAPABILITIES_KEY] for call in server.calls()]
    assert ["elicitation" in each for each in declared] == [False, True]


@pytest.mark.parametrize("reaction", ["exit", "ignore"])
def test_an_old_server_that_chokes_on_unknown_methods_still_works(gateway, era, reaction):
    gateway.add_scripted(script=Script(on_unknown_method=reaction, tools_only=True))

    assert gateway.connect(era=era).call("one__echo", text="hi").text == "hi"


def test_a_servers_ping_is_answered_by_the_gateway(gateway, transport, era):
    gateway.add_scripted()

    assert gateway.connect(transport, era).call("one__ask", rounds=[["ping"]]).text == "[{}]"
