"""Clients are told when a list or a resource changes, if they asked to be."""

from functools import partial

import pytest

from support.gateway import ALLOW_ALL
from support.protocol import MODERN, SUBSCRIPTION_KEY
from support.scripted.script import Script
from support.waiting import until

GREETING, PICTURE, PRIVATE = (f"memo://one/{name}" for name in ("greeting", "picture", "private"))
UPDATED = "notifications/resources/updated"
TOOLS_CHANGED = "notifications/tools/list_changed"


def await_notice_channel(server):
    """A server drops the notices that it sends before the gateway has opened a stream for them."""
    if server.script.era == MODERN or server.script.transport == "http":
        until(lambda: server.notes("listening"), "the gateway to listen")


def subscribe(client, uri):
    """Subscribes, and returns a function that unsubscribes."""
    if client.modern:
        return partial(client.cancel, client.listen(resourceSubscriptions=[uri]))
    assert not client.request("resources/subscribe", {"uri": uri}).failed
    return partial(client.request, "resources/unsubscribe", {"uri": uri})


def touch_until_heard(client, uri):
    """The subscription may still be on its way to the server, so one change might go unreported."""

    def heard():
        client.call("one__touch", uri=uri)
        return [notice for notice in client.notices(UPDATED) if notice.params["uri"] == uri]

    return until(heard, f"an update of {uri}")[0]


def test_each_list_change_is_announced_and_takes_effect(route):
    client, server = route.open(pin=False)
    client.watch_lists()
    client.call("one__echo")
    await_notice_channel(server)

    for kind in ("tools", "prompts", "resources"):
        client.call("one__grow", kind=kind)
        client.hear(f"notifications/{kind}/list_changed")
        assert any(item["name"].endswith("fresh") for item in client.listing(f"{kind}/list", kind))

    assert client.call("one__fresh").text == "one:fresh"


def test_a_withdrawn_tool_cannot_be_called(gateway, transport):
    server = gateway.add_scripted(pin=False)
    client = gateway.connect(transport)

    for count in (1, 2):
        client.call("one__grow", kind="tools")
        client.hear(TOOLS_CHANGED, count)

    assert "one__fresh" not in client.tools()
    assert client.call("one__fresh").failed and server.calls("fresh") == []


def test_updates_come_for_subscribed_resources_only(route):
    client, _ = route.open()
    subscribe(client, GREETING)

    client.call("one__touch", uri=PICTURE)
    touch_until_heard(client, GREETING)

    assert {notice.params["uri"] for notice in client.notices(UPDATED)} == {GREETING}


def test_updates_end_with_the_subscription(route):
    client, _ = route.open()
    unsubscribe = subscribe(client, GREETING)
    subscribe(client, PICTURE)

    unsubscribe()
    touch_until_heard(client, PICTURE)
    client.inbox.clear()
    client.call("one__touch", uri=GREETING)
    touch_until_heard(client, PICTURE)

    assert {notice.params["uri"] for notice in client.notices(UPDATED)} == {PICTURE}


def test_one_clients_unsubscribing_leaves_anothers_subscription(gateway, era, server_era):
    gateway.add_scripted(script=Script(server_era), shared=True)
    leaver, stayer = (gateway.connect("http", era) for _ in range(2))
    unsubscribe = subscribe(leaver, GREETING)
    subscribe(stayer, GREETING)

    unsubscribe()

    touch_until_heard(stayer, GREETING)


def test_a_subscription_survives_a_restart_of_its_server(gateway, era, server_era):
    gateway.add_scripted(script=Script(server_era))
    client = gateway.connect(era=era)
    subscribe(client, GREETING)

    client.call("one__crash")

    touch_until_heard(client, GREETING)


def test_a_denied_resource_cannot_be_watched(gateway, era, server_era):
    gateway.configure(rules=[ALLOW_ALL, {"resources": [PRIVATE], "decision": "deny"}])
    gateway.add_scripted(script=Script(server_era))
    client = gateway.connect(era=era)
    if client.modern:
        client.start("subscriptions/listen", {"notifications": {"resourceSubscriptions": [PRIVATE]}})
    else:
        assert client.request("resources/subscribe", {"uri": PRIVATE}).failed
    subscribe(client, GREETING)

    client.call("one__touch", uri=PRIVATE)
    touch_until_heard(client, GREETING)

    assert {notice.params["uri"] for notice in client.notices(UPDATED)} == {GREETING}


@pytest.mark.parametrize("listening_id", [5, "five"])
def test_a_new_client_hears_only_what_it_listens_for(gateway, transport, server_era, listening_id):
    server = gateway.add_scripted(script=Script(server_era), pin=False)
    client = gateway.connect(transport, MODERN)
    client.start("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, listening_id)
    acknowledgement = client.hear("notifications/subscriptions/acknowledged")
    client.call("one__echo")
    await_notice_channel(server)

    client.call("one__grow", kind="prompts")
    client.call("one__grow", kind="tools")

    assert acknowledgement.params["notifications"] == {"toolsListChanged": True}
    assert acknowledgement.params["_meta"][SUBSCRIPTION_KEY] == listening_id
    assert client.hear(TOOLS_CHANGED).params["_meta"][SUBSCRIPTION_KEY] == listening_id
    assert client.notices("notifications/prompts/list_changed") == []
