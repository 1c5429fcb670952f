"""Many servers appear as one: every item once, in a stable order, under a safe name."""

import re

import pytest

from support.scripted.script import Script

AWKWARD_NAMES = {
    "a": ["x y", "x.y", "x_y", "x/y", "b__c", "n" * 70 + "1", "n" * 70 + "2", "検索", "削除", "Case", "case"],
    "a__b": ["c", "_d"],
    "a_": ["_b__c"],
}
LISTS = {"tools/list": "tools", "prompts/list": "prompts", "resources/list": "resources"}


def owners(client):
    """Each listed name, and the server and tool that calling it reaches."""
    return {name: client.call(name).text for name in client.tools()}


def test_the_instructions_of_every_server_are_passed_on(route):
    route.add_server("one")
    route.add_server("two")

    instructions = route.connect().hello["instructions"]

    assert "Advice from one." in instructions and "Advice from two." in instructions


@pytest.mark.parametrize("paging", ["one-by-one", "empty-cursor"])
def test_every_page_of_every_list_is_read(gateway, transport, server_era, paging):
    for name in ("one", "two"):
        gateway.add_scripted(name, Script(server_era, tools=["a", "b", "c"], paging=paging))
    client = gateway.connect(transport)

    assert list(client.tools()) == ["one__a", "one__b", "one__c", "two__a", "two__b", "two__c"]
    assert len(client.listing("prompts/list", "prompts")) == 6
    assert len(client.listing("resources/list", "resources")) == 8
    assert len(client.listing("resources/templates/list", "resourceTemplates")) == 4


@pytest.mark.parametrize("paging", ["same-cursor", "fresh-cursors"])
def test_a_cursor_that_never_ends_costs_nothing(gateway, transport, paging):
    gateway.add_scripted(script=Script(tools=["echo"], tools_only=True, paging=paging))
    client = gateway.connect(transport)

    assert client.call("one__echo", text="hi").text == "hi"
    assert list(client.tools()) == ["one__echo"]


def test_a_long_list_arrives_whole(gateway, transport, era):
    names = [f"tool{number:04}" for number in range(3000)]
    gateway.add_scripted(script=Script(tools=names))

    assert list(gateway.connect(transport, era).tools()) == [f"one__{name}" for name in names]


def test_awkward_names_become_safe_and_distinct(gateway, transport, server_era):
    for server, tools in AWKWARD_NAMES.items():
        gateway.add_scripted(server, Script(server_era, tools=tools))

    reached = owners(gateway.connect(transport))

    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in reached), "a model provider would refuse a name"
    assert sorted(reached.values()) == sorted(f"{at}:{tool}" for at, tools in AWKWARD_NAMES.items() for tool in tools)


def test_a_name_means_the_same_tool_whatever_order_the_server_lists_in(gateway):
    tools = AWKWARD_NAMES["a"]
    server = gateway.add_scripted("a", Script(tools=tools))
    before = owners(gateway.connect())
    gateway.stop()

    Script(tools=tools[::-1]).save(server.folder)

    assert owners(gateway.connect()) == before


def test_the_order_does_not_depend_on_who_starts_first(gateway, transport):
    servers = [gateway.add_scripted(name) for name in ("x", "y", "z")]
    orders = []

    for slowest in (servers[0], servers[2]):
        for server in servers:
            Script(tools=["b", "a"], dribbles=server is slowest).save(server.folder)
        orders.append(list(gateway.connect(transport).tools()))
        gateway.stop()

    assert len(orders[0]) == 6 and orders[0] == orders[1]


def test_an_empty_prefix_gives_bare_names_that_stay_distinct(gateway, transport):
    gateway.add_scripted("one", Script(tools=["only", "both"]), prefix="")
    gateway.add_scripted("two", Script(tools=["both"]), prefix="")

    reached = owners(gateway.connect(transport))

    assert reached["only"] == "one:only"
    assert sorted(reached.values()) == ["one:both", "one:only", "two:both"]


def test_a_tool_listed_twice_appears_once(gateway):
    gateway.add_scripted(script=Script(tools=["twin", "twin"]))

    assert owners(gateway.connect()) == {"one__twin": "one:twin"}


def test_a_server_with_only_tools_empties_no_other_list(gateway, era, server_era):
    gateway.add_scripted("one", Script(server_era, tools_only=True))
    gateway.add_scripted("two", Script(server_era))
    client = gateway.connect(era=era)

    assert "two__greet" in [prompt["name"] for prompt in client.listing("prompts/list", "prompts")]
    assert "memo://two/greeting" in [resource["uri"] for resource in client.listing("resources/list", "resources")]


def test_a_gateway_with_no_servers_lists_nothing(gateway, transport, era):
    client = gateway.connect(transport, era)

    assert [client.listing(method, key) for method, key in LISTS.items()] == [[], [], []]
