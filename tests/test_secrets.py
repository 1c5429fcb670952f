"""A secret reaches its own server, and shows nowhere."""

import json

import pytest

from support.gateway import FAILED
from support.scripted.script import Script

SECRET = 'pa"ss/w0rd+1234'
TAIL = "w0rd+1234"


@pytest.fixture(params=["variable", "env", "file", "command", "literal"])
def setting(request, gateway):
    gateway.env["SERVICE_TOKEN"] = SECRET
    (gateway.folder / "secret.txt").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    return {
        "variable": "${SERVICE_TOKEN}",
        "env": {"env": "SERVICE_TOKEN"},
        "file": {"file": "secret.txt"},
        "command": {"command": ["printenv", "SERVICE_TOKEN"]},
        "literal": SECRET,
    }[request.param]


def environment(client, server):
    return json.loads(client.call(f"{server}__whoami").text)["env"]


def test_a_secret_reaches_only_its_server_and_is_masked_everywhere(gateway, setting):
    gateway.add_scripted(env={"API_KEY": setting, "REGION": "eu-west-1"})
    gateway.add_scripted("other")
    client = gateway.connect()

    # Only the secret itself, whole, is masked so.
    assert environment(client, "one")["API_KEY"] == "[secret]"
    assert environment(client, "one")["REGION"] == "eu-west-1"
    assert not {"API_KEY", "SERVICE_TOKEN"} & environment(client, "other").keys()
    assert client.call("other__echo", text=f"<{SECRET}>").text == "<[secret]>"
    client.call("one__chatter", text=SECRET)
    assert client.hear("notifications/message").params["data"] == {"said": "[secret]"}
    error = json.dumps({"code": 1, "message": f"bad key {SECRET}"})
    reply = client.call("one__emit", lines=[f'{{"jsonrpc":"2.0","id":@ID,"error":{error}}}'])
    assert reply.error["message"] == "bad key [secret]"

    gateway.stop()
    stored = [file for file in gateway.state.rglob("*") if file.is_file()] + [gateway.folder / "counterfoil.lock"]
    assert [file.name for file in stored if TAIL.encode() in file.read_bytes()] == []
    gateway.run("log", "verify")


def test_a_secret_is_masked_in_a_servers_last_words(gateway, setting):
    gateway.add_scripted(script=Script(dies_saying="x" * 990 + SECRET), env={"API_KEY": setting})
    done = gateway.run("status", status=FAILED)
    assert "xxx[secret]" in done.stdout and 'pa"ss' not in done.stdout + done.stderr


def test_a_secret_can_be_an_argument_or_a_url(gateway):
    server, remote = gateway.add_scripted(), gateway.add_scripted("remote", Script(transport="http"))
    (gateway.folder / "folder.txt").write_text(str(server.folder))
    (gateway.folder / "url.txt").write_text(remote.settings()["url"])
    gateway.set_server("one", args=[server.command[1], {"file": "folder.txt"}])
    gateway.set_server("remote", url={"file": "url.txt"})

    assert [gateway.call(f"{name}__echo", {"text": "hi"}).stdout for name in ("one", "remote")] == ["hi\n"] * 2
    assert str(remote.port) not in (gateway.folder / "counterfoil.lock").read_text().split("[servers.remote]")[1]


@pytest.mark.parametrize(
    ("source", "cause"),
    [({"env": "UNSET"}, "not set"), ({"file": "gone.txt"}, "gone.txt"), ({"command": ["false"]}, "`false`")],
)
def test_a_secret_that_cannot_be_read_stops_only_its_server(gateway, source, cause):
    server = gateway.add_scripted(env={"API_KEY": source})
    gateway.add_scripted("other")

    assert cause in gateway.call("one__echo", {}, status=FAILED).stderr and server.starts() == 0
    gateway.call("other__echo", {})


def test_settings_and_plain_words_are_left_in_results(gateway):
    env = {"PGPASSWORD": "postgres", "PRIMARY_KEY": "customer_id", "DB": "postgres://postgres:postgres@db/postgres"}
    gateway.add_scripted(env=env)
    client = gateway.connect()

    assert client.call("one__echo", text="postgres has customer_id").text == "postgres has customer_id"
    seen = environment(client, "one")
    assert (seen["PGPASSWORD"], seen["DB"]) == ("[secret]", "postgres://postgres:[secret]@db/postgres")


def test_a_failing_command_is_run_again_only_for_a_call(gateway):
    command = ["sh", "-c", "echo ran >> runs; echo k3y-12345; echo bad k3y-12345 >&2; exit 1"]
    gateway.add_scripted(env={"API_KEY": {"command": command}})
    gateway.add_scripted("other")
    client = gateway.connect()

    assert "bad [secret]" in client.call("one__echo").complaint
    runs = (gateway.folder / "runs").read_text()
    client.call("other__steps", total=5, pause=0.1)
    assert (gateway.folder / "runs").read_text() == runs
