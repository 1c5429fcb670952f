"""No descendant outlives the gateway, however it ends and however stubborn they are."""

import signal

import pytest

from support.protocol import MODERN
from support.scripted.script import Script
from support.waiting import PATIENCE, until


def start_stubborn_server(gateway, transport, descendant):
    server = gateway.add_scripted(script=Script(descendant=descendant, ignores_shutdown=True))
    client = gateway.connect(transport)
    client.call("one__echo")
    until(lambda: any(name.startswith("descendant") for name in server.running()), "the descendant")
    return client, server


@pytest.mark.parametrize("descendant", ["child", "daemon"])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_after_a_signal(gateway, transport, descendant, ending):
    _, server = start_stubborn_server(gateway, transport, descendant)
    process = gateway.servings[-1].process

    process.send_signal(ending)

    process.wait(PATIENCE)
    until(lambda: not server.running(), "every descendant to end")


def test_after_the_client_closes_its_end(gateway):
    client, server = start_stubborn_server(gateway, "stdio", "daemon")

    client.close()

    assert gateway.servings[-1].process.wait(PATIENCE) == 0
    until(lambda: not server.running(), "every descendant to end")


def test_after_a_single_command(gateway):
    server = gateway.add_scripted(script=Script(descendant="daemon", ignores_shutdown=True))

    gateway.call("one__echo", {})

    until(lambda: not server.running(), "every descendant to end")


def test_a_crashed_servers_descendants_end_with_it(gateway):
    client, server = start_stubborn_server(gateway, "stdio", "daemon")
    first_generation = server.running()

    client.call("one__crash")

    until(lambda: not first_generation & server.running(), "the first generation to end")


def test_requests_piped_in_are_answered_before_the_gateway_exits(gateway):
    gateway.add_scripted()
    client = gateway.stdio_client(MODERN)

    call = client.start_call("one__echo", text="last words")
    client.close()

    assert client.wait(call).text == "last words"
