"""What a server's process is given, and who shares it."""

import json

from support.protocol import MODERN
from support.scripted.script import Script
from support.waiting import until


def whoami(client):
    return json.loads(client.call("one__whoami").text)


def test_only_configured_variables_and_a_safe_base_reach_a_server(gateway, transport):
    gateway.env |= {"UNRELATED_SECRET": "kept-from-tools", "WANTED": "passed"}
    gateway.add_scripted(env={"PLAIN": "1", "EXPANDED": "${WANTED}", "DEFAULTED": "${UNSET:-fallback}"})

    env = whoami(gateway.connect(transport))["env"]

    assert (env["PLAIN"], env["EXPANDED"], env["DEFAULTED"]) == ("1", "passed", "fallback")
    assert "PATH" in env
    assert not {"UNRELATED_SECRET", "WANTED", "COUNTERFOIL_HOME", "COUNTERFOIL_CONFIG"} & env.keys()


def test_a_server_runs_in_the_configs_folder(gateway):
    gateway.add_scripted()

    assert whoami(gateway.connect())["cwd"] == str(gateway.folder)


def test_agents_do_not_share_a_process(gateway, era):
    gateway.add_scripted()
    alice, bob = (gateway.connect("http", era, agent) for agent in ("alice", "bob"))

    assert [client.call("one__count").text for client in (alice, alice, bob, alice)] == ["1", "2", "1", "3"]


def test_agents_share_a_process_when_the_config_says_so(gateway, era, server_era):
    server = gateway.add_scripted(script=Script(server_era), shared=True)
    alice, bob = (gateway.connect("http", era, agent) for agent in ("alice", "bob"))

    assert [client.call("one__count").text for client in (alice, bob, alice)] == ["1", "2", "3"]
    assert len(server.running()) == 1


def test_one_agents_crash_spares_anothers_process(gateway):
    gateway.add_scripted()
    alice, bob = (gateway.connect("http", agent=agent) for agent in ("alice", "bob"))
    before = whoami(bob)["instance"]

    alice.call("one__crash")

    assert whoami(bob)["instance"] == before


def test_an_idle_process_ends_and_a_call_brings_it_back(gateway):
    gateway.configure(limits={"idle_timeout": "1s"})
    server = gateway.add_scripted()
    client = gateway.connect("http", MODERN)
    idle = whoami(client)["instance"]

    until(lambda: idle not in server.running(), "the idle process to end")

    assert "one__echo" in client.tools()
    assert whoami(client)["instance"] != idle


def test_a_process_with_an_open_call_is_not_idle(gateway):
    gateway.configure(limits={"idle_timeout": "1s"})
    server = gateway.add_scripted()
    busy, idle = (gateway.connect("http", MODERN, agent) for agent in ("busy", "idle"))
    call = busy.start_call("one__hold", text="still here")
    server.await_calls("hold")
    instance = whoami(idle)["instance"]

    until(lambda: instance not in server.running(), "the idle process to end")
    server.open_gate()

    assert busy.wait(call).text == "still here"
