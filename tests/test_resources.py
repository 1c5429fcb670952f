"""Resources and their templates pass through the same rules as tools, and leave receipts."""

import json

import pytest

from support.gateway import ALLOW_ALL
from support.protocol import INVALID_PARAMS, LEGACY_RESOURCE_NOT_FOUND
from support.scripted.holdings import PICTURE


def read(client, uri):
    return client.converse("resources/read", {"uri": uri})


def listed(client):
    return [resource["uri"] for resource in client.listing("resources/list", "resources")]


def test_resources_are_listed_and_read_unchanged(route):
    client, _ = route.open()

    resources = client.listing("resources/list", "resources")
    picture = read(client, "memo://one/picture")

    assert {"uri": "memo://one/greeting", "name": "greeting", "futureField": [1]} in resources
    assert picture.result["contents"] == [{"uri": "memo://one/picture", "mimeType": "image/png", "blob": PICTURE}]
    (entry,) = route.gateway.log()
    assert (entry["id"], entry["decision"], entry["outcome"]) == (picture.receipt, "allow", "ok")
    assert "memo://one/picture" in str(entry)


def test_a_read_goes_to_the_server_that_lists_it_or_has_its_template(route):
    one = route.add_server("one")
    route.add_server("two")
    client = route.connect()
    templates = [each["uriTemplate"] for each in client.listing("resources/templates/list", "resourceTemplates")]

    for uri in ("memo://two/greeting", "memo://two/notes/caf%C3%A9", "tree://two/deep/down/ü.txt"):
        assert read(client, uri).result["contents"] == [{"uri": uri, "text": f"two read {uri}"}]

    assert {"memo://one/notes/{topic}", "memo://two/notes/{topic}"} <= set(templates)
    assert one.seen("resources/read") == []


def test_a_missing_resource_has_the_code_of_the_clients_era(route):
    client, _ = route.open()

    error = read(client, "memo://one/notes/missing").error

    assert error["code"] in ({INVALID_PARAMS} if client.modern else {LEGACY_RESOURCE_NOT_FOUND, INVALID_PARAMS})
    assert error["data"]["uri"] == "memo://one/notes/missing"


def test_a_denied_resource_is_hidden_and_refused(route):
    route.gateway.configure(rules=[ALLOW_ALL, {"resources": ["memo://*/private"], "decision": "deny"}])
    client, server = route.open()

    assert "memo://one/private" not in listed(client) and "memo://one/greeting" in listed(client)
    assert read(client, "memo://one/private").error

    assert server.seen("resources/read") == []
    assert [(entry["decision"], entry["outcome"]) for entry in route.gateway.log()] == [("deny", "not_run")]


def test_a_rule_for_tools_allows_no_resource(gateway, transport, era):
    gateway.configure(default="deny", rules=[{"tools": ["*"], "decision": "allow"}])
    server = gateway.add_scripted()
    client = gateway.connect(transport, era)

    assert listed(client) == []
    assert read(client, "memo://one/greeting").error
    assert server.seen("resources/read") == []


@pytest.mark.parametrize("escape", ["../secret", "%2e%2e/secret", "a/../../secret"])
def test_dot_segments_do_not_lead_out_of_an_allowed_tree(gateway, escape):
    gateway.configure(default="deny", rules=[{"resources": ["tree://one/public/*"], "decision": "allow"}])
    server = gateway.add_scripted()
    client = gateway.connect()

    assert read(client, "tree://one/public/readme").result
    assert read(client, f"tree://one/public/{escape}").error
    assert len(server.seen("resources/read")) == 1


def test_a_resource_that_no_server_offers_is_an_error(gateway, transport, era):
    for name in ("one", "two"):
        gateway.add_scripted(name)

    error = read(gateway.connect(transport, era), "elsewhere://nothing").error

    assert error["code"] in (INVALID_PARAMS, LEGACY_RESOURCE_NOT_FOUND)


def test_a_link_in_a_result_can_be_read_though_no_list_has_it(gateway, era):
    gateway.add_scripted("one")
    gateway.add_scripted("two")
    client = gateway.connect(era=era)
    link = {"type": "resource_link", "uri": "report://2026/summary", "name": "summary"}

    (received,) = client.call("two__raw", result=json.dumps({"content": [link]})).result["content"]

    assert read(client, received["uri"]).result["contents"][0]["text"] == "two read report://2026/summary"


def test_two_servers_with_the_same_uri_can_both_be_read(gateway):
    first = gateway.add_scripted("one")
    gateway.set_server("twin", **first.settings())
    client = gateway.connect()
    greetings = [uri for uri in listed(client) if uri.endswith("greeting")]

    contents = [read(client, uri).result["contents"][0] for uri in greetings]

    assert len(set(greetings)) == 2 and [each["uri"] for each in contents] == greetings
    assert [entry["server"] for entry in gateway.log()] == ["one", "twin"]
