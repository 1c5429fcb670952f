"""The sandbox as the gateway sets it up. The kernel's side is tested in counterfoil-sandbox."""

import json
import socket
import sys

import pytest

from support.gateway import FAILED
from support.installed import TESTS

HOSTS = {
    "this host": {},
    "no namespaces, first ABI": {"COUNTERFOIL_NAMESPACES": "off", "COUNTERFOIL_LANDLOCK_ABI": "1"},
}


def trying(gateway, code, **sandbox):
    """Configures a server that runs this code and exits, so that `status` quotes what it says."""
    gateway.set_server("one", command=sys.executable, args=["-c", f"import os, socket, sys\n{code}"], sandbox=sandbox)
    (line,) = gateway.run("--json", "status", status=FAILED).stdout.splitlines()
    return json.loads(line)


@pytest.mark.parametrize("host", HOSTS)
def test_the_gateways_own_files_are_out_of_reach_of_a_wide_grant(gateway, host):
    gateway.env.update(HOSTS[host])
    (gateway.folder / "notes.txt").write_text("granted")
    (gateway.folder / "secret.txt").write_text("of another server")
    gateway.add_scripted("other", env={"KEY": {"file": "secret.txt"}})
    gateway.run("lock")
    gateway.config["servers"]["other"]["command"] = "/bin/false"
    gateway.set_server("other", pin=False)
    code = """
def reach(path, mode):
    try:
        with open(path, mode) as file:
            return bool(file.read()) if mode == "rb" else file.write(b" ") and not file.flush()
    except OSError:
        return False
paths = ["notes.txt", "secret.txt", "counterfoil.toml", "counterfoil.lock", "state/key.jwk", "state/store.db"]
sys.exit("reached " + " ".join(f"{path}:{mode}" for path in paths for mode in ("rb", "r+b") if reach(path, mode)) + ".")
"""
    gateway.set_server("one", command=sys.executable, args=["-c", f"import sys\n{code}"], sandbox={"write": ["."]})

    assert "reached notes.txt:rb notes.txt:r+b." in gateway.run("status", status=FAILED).stdout


def test_receipts_say_what_was_enforced(gateway):
    gateway.add_scripted()
    gateway.add_scripted("free", sandbox=False)
    gateway.call("one__echo", {})
    gateway.call("free__echo", {})

    confined, free = (entry["sandbox"] for entry in gateway.log())
    assert {"files", "network=off"} <= set(confined.split()) and free == "off"


def test_a_server_that_cannot_be_confined_does_not_start(gateway):
    server = gateway.add_scripted()
    gateway.env["COUNTERFOIL_LANDLOCK_ABI"] = "0"

    assert "sandbox = false" in gateway.call("one__echo", {}, status=FAILED).stderr and server.starts() == 0


def test_status_gives_the_line_that_allows_a_blocked_host(gateway):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = f"127.0.0.1:{listener.getsockname()[1]}"
        code = f"socket.create_connection({listener.getsockname()}); sys.exit('connected')"

        status = trying(gateway, code)
        assert status["blocked"] == [host] and f'network = ["{host}"]' in status["problems"][0]

        status = trying(gateway, code, network=[host])
        assert status["blocked"] == [] and status["stderr"] == ["connected"]


def test_status_gives_the_line_that_allows_a_file(gateway):
    needed = gateway.folder / "my data.txt"
    needed.touch()
    assert f'read = ["{needed}"]' in trying(gateway, f"open('{needed}')")["problems"][0]


def test_roots_are_kept_within_the_grants(gateway):
    server = gateway.add_scripted()
    client = gateway.connect(capabilities={"roots": {}})
    roots = [gateway.folder, TESTS / "support", gateway.folder.parent / "elsewhere"]
    client.answers["roots/list"] = {"roots": [{"uri": root.as_uri()} for root in roots]}

    told = client.call("one__ask", rounds=[["roots/list"]]).text

    assert told.count('"uri"') == 2 and server.folder.as_uri() in told and (TESTS / "support").as_uri() in told
