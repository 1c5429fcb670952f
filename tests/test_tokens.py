"""A token only narrows, can be passed on, and ends when it is told to."""

import json
import time

import jwt
import pytest

from support.gateway import ALLOW_ALL, BAD_USAGE, FAILED, REFUSED, Gateway
from support.http_client import fetch
from support.jose import call_digest, claims
from support.waiting import until

ECHO = {"text": "é"}


@pytest.fixture(autouse=True)
def server(gateway):
    return gateway.add_scripted()


def post(gateway, headers, arguments=ECHO):
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "one__echo", "arguments": arguments},
    }
    response = fetch("POST", gateway.url, headers, request)
    return response.status, response.body.decode()


def test_a_child_has_what_every_link_grants(gateway):
    parent = gateway.token("lead", ("--tools", "one__echo", "one__count"))
    child = gateway.delegate(
        parent, "helper", "--tools", "one__echo", "one__bulk", "--args", '{"text": {"max_length": 2}}'
    )
    client = gateway.http_client(token=child).open()

    assert list(client.tools()) == ["one__echo"] and client.call("one__echo", text="ok").text == "ok"
    assert "at most 2 characters" in client.call("one__echo", text="long").complaint
    assert client.call("one__count", text="").failed and client.call("one__bulk", text="", size=1).failed
    first = gateway.log()[0]
    assert (first["agent"], first["token"]) == ("helper", gateway.records("token", "show", child)[0]["id"])
    assert first["via"] == [{"agent": "lead", "token": gateway.records("token", "show", parent)[0]["id"]}]


def test_a_sub_agent_gains_nothing_by_its_name(gateway):
    gateway.configure(default="deny", rules=[{"agents": "admin", **ALLOW_ALL}, {"tools": "one__count", **ALLOW_ALL}])
    admin = gateway.http_client(agent="admin").open()
    impostor = gateway.http_client(token=gateway.delegate(gateway.token("lead"), "admin")).open()

    assert not admin.call("one__echo").failed and impostor.call("one__echo").failed
    assert admin.call("one__count").text == impostor.call("one__count").text, "each has a process of its own"


def test_a_folder_in_a_token_does_not_move_with_a_link(gateway):
    work, private = gateway.folder / "work", gateway.folder / "private"
    for folder in (work, private):
        folder.mkdir()
    token = gateway.token(scope=("--tools", "*", "--args", json.dumps({"text": {"under": str(work)}})))
    gateway.call("one__echo", {"text": f"{work}/a"}, "--token", token)
    work.rmdir()
    work.symlink_to(private)

    for path in (work, private):
        gateway.call("one__echo", {"text": f"{path}/a"}, "--token", token, status=REFUSED)


def test_a_stock_library_verifies_every_link(gateway, new_key):
    public, holder = new_key("holder")
    bound = gateway.delegate(gateway.token("a"), "b", "--holder", public)
    token = gateway.delegate(bound, "c", "--key", holder.file, "--max-calls", "3")
    (ours,) = gateway.records("log", "key")

    signers = [ours["jwk"], ours["jwk"], holder.public]
    audience = ours["vkey"].split("+")[0]
    links = [
        jwt.decode(link, jwt.PyJWK(key), ["EdDSA"], audience=audience)
        for link, key in zip(token.split("~"), signers, strict=True)
    ]
    assert [link["sub"] for link in links] == ["a", "b", "c"]
    assert (links[1]["cnf"]["jwk"], links[2]["budget"]) == (holder.public, {"calls": 3})


def test_a_holder_delegates_offline_and_cutting_the_child_yields_nothing(gateway, new_key, tmp_path, server):
    public, holder = new_key("holder")
    bound = gateway.delegate(gateway.token("a"), "b", "--holder", public)
    elsewhere = Gateway(tmp_path / "elsewhere")
    elsewhere.run("token", "delegate", "--token", bound, status=REFUSED)

    child = elsewhere.delegate(bound, "c", "--key", holder.file)

    assert not elsewhere.state.exists()
    first, second, third = child.split("~")
    for cut in (first, second, third, f"{first}~{second}", f"{second}~{third}", f"{first}~{third}"):
        assert post(gateway, {"Authorization": f"Bearer {cut}"})[0] == 401
    assert server.calls() == [] and post(gateway, {"Authorization": f"Bearer {child}"})[0] == 200


def test_a_link_made_by_a_stock_library_cannot_widen_or_say_what_is_unknown(gateway, new_key):
    public, holder = new_key("holder")
    parent = gateway.token(scope=("--tools", "one__echo", "--holder", public, "--ttl", "1h"))
    widened = holder.child(parent, grants=[{"tools": "*"}], exp=int(time.time()) + 10**6)

    gateway.call("one__echo", {}, "--token", widened)
    gateway.call("one__count", {}, "--token", widened, status=REFUSED)
    assert (
        gateway.records("token", "show", widened)[0]["expires"]
        == gateway.records("token", "show", parent)[0]["expires"]
    )
    for changes, cause in [({"ip": "10.0.0.1"}, "`ip`"), ({"aud": "counterfoil/other"}, "another gateway")]:
        assert cause in gateway.call("one__echo", {}, "--token", holder.child(parent, **changes), status=REFUSED).stderr
    forged = new_key("other")[1].child(parent)
    assert "signature" in gateway.call("one__echo", {}, "--token", forged, status=REFUSED).stderr


def test_a_bearer_delegates_through_the_gateway(gateway):
    wish = {
        "agent": "helper",
        "grants": [{"tools": ["one__echo"]}],
        "budget": {"calls": 1},
        "ttl": "1m",
        "delegate": False,
    }
    status, answer = gateway.api("POST", "tokens", gateway.token("lead"), wish)
    client = gateway.http_client(token=answer["token"]).open()

    assert status == 200 and [client.call("one__echo").failed for _ in range(2)] == [False, True]
    assert gateway.api("POST", "tokens", answer["token"], {})[0] == 403
    gateway.run("token", "delegate", "--token", answer["token"], status=REFUSED)
    for bad, code in [({"grant": []}, 400), ({"agent": "a\nb"}, 403), ({"agent": "x" * 70_000}, 413)]:
        assert gateway.api("POST", "tokens", gateway.token(), bad)[0] == code
    costly = {"grants": [{"args": {"text": {"regex": r"\w{100}"}}}]}
    assert "regex" in gateway.api("POST", "tokens", gateway.token(), costly)[1]["error"]["message"]
    assert gateway.api("POST", "tokens", "made-up", {})[0] == 401


def test_a_chain_has_a_limit(gateway):
    token = gateway.token()
    for _ in range(15):
        token = gateway.api("POST", "tokens", token, {})[1]["token"]
    gateway.call("one__echo", {}, "--token", token)
    assert "limits.token_links" in gateway.api("POST", "tokens", token, {})[1]["error"]["message"]


def test_a_stock_proof_is_good_once_even_after_a_restart(gateway, new_key, server):
    public, holder = new_key("holder")
    token, serving = gateway.token(scope=("--tools", "*", "--holder", public)), gateway.serve_http()
    headers = {
        "Authorization": f"DPoP {token}",
        "DPoP": holder.proof(token, gateway.url, call=call_digest("one__echo", ECHO)),
    }

    assert post(gateway, headers)[0] == 200
    address = serving.url.split("/")[2]
    serving.kill()
    assert gateway.spawn("serve", "--http", address).url
    replay = fetch("POST", f"http://{address}/mcp", headers, {"jsonrpc": "2.0", "id": 1, "method": "ping"})

    assert replay.status == 401 and b"used already" in replay.body and len(server.calls()) == 1
    assert len(gateway.log()[0]["holder"]) == 43


def test_a_bad_proof_is_refused_on_record_and_spends_nothing(gateway, new_key, server):
    public, holder = new_key("holder")
    token, url = gateway.token(scope=("--tools", "*", "--holder", public, "--max-calls", "1")), gateway.url

    def attempt(signer=holder, scheme="DPoP", **changes):
        proof = signer.proof(token, url, **{"call": call_digest("one__echo", ECHO), **changes})
        return post(gateway, {"Authorization": f"{scheme} {token}", "DPoP": proof})[1]

    causes = [
        (attempt(scheme="Bearer"), "needs a DPoP proof"),
        (attempt(new_key("thief")[1]), "holder"),
        (attempt(htm="GET"), "htm"),
        (attempt(htu=url.replace("/mcp", "/v1/tokens")), "htu"),
        (attempt(htu="http://gateway.test/mcp"), "htu"),
        (attempt(iat=int(time.time()) - 120), "iat"),
        (attempt(ath="other"), "ath"),
        (attempt(padding="x" * 9000), "8 KiB"),
        (attempt(call=None), "not for this call"),
        (attempt(call=call_digest("one__echo", {"text": "other"})), "not for this call"),
    ]

    assert [(answer, cause) for answer, cause in causes if cause not in answer] == [] and server.calls() == []
    assert [(entry["agent"], entry["decision"]) for entry in gateway.log()] == [("tester", "deny")] * len(causes)
    assert "isError" not in attempt()


def test_the_command_line_proves_a_key(gateway, new_key):
    _, holder = new_key("holder")
    gateway.configure(rules=[{**ALLOW_ALL, "require": "proof"}])
    token = gateway.token(scope=("--tools", "*", "--holder", str(holder.file)))

    gateway.call("one__echo", {}, "--token", token, "--key", holder.file)
    assert gateway.records("tools", "--token", token, "--key", str(holder.file))
    gateway.call("one__echo", {}, "--token", token, status=REFUSED)
    assert "requires its proof" in gateway.call("one__echo", {}, "--token", gateway.token(), status=REFUSED).stderr
    stolen = gateway.delegate(gateway.token(), "thief", "--holder", holder.file)
    gateway.call("one__echo", {}, "--token", stolen, "--key", holder.file, status=REFUSED)
    assert holder.file.stat().st_mode & 0o077 == 0
    gateway.run("key", "new", holder.file, status=FAILED)
    gateway.run("token", "issue", "--agent", "a", "--tools", "*", "--holder", "nonsense", status=BAD_USAGE)


def test_a_call_can_bring_its_own_token_which_no_server_sees(gateway, new_key, server, transport, era):
    public, holder = new_key("holder")
    token = gateway.token("helper", ("--tools", "one__echo", "--holder", public))
    proof = holder.proof(token, claims(token)["aud"], htm="MCP", call=call_digest("one__echo", ECHO))
    client = gateway.connect(transport, era)

    assert client.call_with({"token": token, "proof": proof}, "one__echo", **ECHO).text == "é"
    assert "used already" in client.call_with({"token": token, "proof": proof}, "one__echo", **ECHO).complaint
    assert "not valid" in client.call_with({"token": "made-up"}, "one__echo").complaint
    assert [entry["agent"] for entry in gateway.log()] == ["helper", "helper", "tester"]
    assert server.calls()[0].raw.count("counterfoil/") == 1 and "counterfoil/token_ref" in server.calls()[0].raw


def test_revoking_ends_a_token_and_its_descendants_in_every_process(gateway, server):
    root = gateway.token("a")
    parent = gateway.delegate(root, "b")
    child = gateway.delegate(parent, "c")
    on_stdio, on_http = gateway.stdio_client(options=("--token", child)).open(), gateway.http_client(token=child).open()
    held = on_http.start_call("one__hold", text="open")
    server.await_calls("hold")
    assert not on_stdio.call("one__echo").failed

    gateway.run("token", "revoke", parent)

    assert "revoked" in on_stdio.call("one__echo").complaint and "revoked" in on_stdio.request("tools/list").complaint
    assert post(gateway, {"Authorization": f"Bearer {child}"})[0] == 401
    assert "cancelled this call" in on_http.wait(held).complaint
    until(lambda: server.notes("cancelled"), "the server to be told")
    gateway.run("token", "show", child, status=REFUSED)
    gateway.run("token", "delegate", "--token", parent, status=REFUSED)
    gateway.call("one__echo", {}, "--token", root)
    gateway.run("token", "revoke", gateway.log()[-1]["id"], status=BAD_USAGE)
    gateway.run("token", "revoke", gateway.log()[-1]["token"])
    gateway.call("one__echo", {}, "--token", root, status=REFUSED)
    assert "revoked the token" in gateway.run("log").stdout
    gateway.run("log", "verify")


def test_an_expired_token_is_refused_on_record(gateway):
    token = gateway.token("late", ("--tools", "*", "--ttl", "1s"))
    until(lambda: time.time() > claims(token)["exp"], "the token to expire")

    status, answer = post(gateway, {"Authorization": f"Bearer {token}"})

    assert status == 401 and "expired" in answer
    assert [(entry["agent"], "expired" in entry["reason"]) for entry in gateway.log()] == [("late", True)]


def test_one_command_stops_all_calls_and_one_resumes_them(gateway, server, transport):
    client = gateway.connect(transport)
    held = client.start_call("one__hold", text="open")
    server.await_calls("hold")

    gateway.run("stop")

    assert "counterfoil resume" in client.call("one__echo").complaint and "stopped" in client.wait(held).complaint
    gateway.call("one__echo", {}, status=REFUSED)
    assert "stopped" in gateway.run("status").stderr and server.calls("echo") == []
    gateway.run("resume")
    assert not client.call("one__echo").failed


def test_old_receipts_verify_after_a_rotation(gateway, tmp_path):
    token, client = gateway.token(), gateway.connect()
    old, old_key = client.call("one__echo").receipt, gateway.line("log", "key")
    (tmp_path / "early.proof").write_text(gateway.run("log", "prove", old).stdout)
    (tmp_path / "early.checkpoint").write_text(gateway.run("log", "checkpoint").stdout)

    middle_key = gateway.line("key", "rotate", "--keep-tokens")
    gateway.call("one__echo", {}, "--token", token)
    new_key = gateway.line("key", "rotate")

    assert "rotated" in gateway.call("one__echo", {}, "--token", token, status=REFUSED).stderr
    assert not client.call("one__echo").failed and not gateway.connect("http").call("one__echo").failed
    assert gateway.run("log", "key", "--all").stdout.split() == [old_key, middle_key, new_key]
    gateway.run("log", "verify", "--since", tmp_path / "early.checkpoint")
    gateway.run("log", "verify", "--proof", tmp_path / "early.proof")
    (tmp_path / "late.proof").write_text(gateway.run("log", "prove", old).stdout)
    gateway.run("log", "export", tmp_path / "tiles")

    stranger = Gateway(tmp_path / "stranger")
    stranger.run("log", "verify", "--key", old_key, "--proof", tmp_path / "early.proof")
    stranger.run("log", "verify", "--key", new_key, "--proof", tmp_path / "late.proof")
    for key in (old_key, new_key):
        stranger.run("log", "verify", "--key", key, "--export", tmp_path / "tiles")
    # Naming someone's key in an export does not make the export theirs.
    theirs = stranger.line("log", "key")
    for listed in ([theirs, old_key, middle_key, new_key], [old_key, middle_key, new_key, theirs]):
        (tmp_path / "tiles" / "keys").write_text("\n".join(listed))
        stranger.run("log", "verify", "--key", theirs, "--export", tmp_path / "tiles", status=FAILED)
