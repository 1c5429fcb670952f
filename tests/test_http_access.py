"""Who may use the HTTP endpoint: tokens, Origin and Host, sessions, and headers that mirror the body."""

import json
import time
from urllib.parse import urlsplit

import pytest

from support.gateway import BAD_USAGE, EVERYTHING, Gateway
from support.http_client import HttpClient, fetch
from support.protocol import CAPABILITIES_KEY, HEADER_MISMATCH, MODERN, VERSION_KEY, routing_headers
from support.waiting import until

META = {VERSION_KEY: MODERN, CAPABILITIES_KEY: {}}
PARAMS = {"name": "one__locate", "arguments": {"region": "north"}, "_meta": META}
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": PARAMS}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture
def server(gateway):
    return gateway.add_scripted()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def post(gateway, headers):
    """A call that is good except for these headers. One set to None is left out."""
    merged = {**routing_headers(CALL), **headers}
    return fetch("POST", gateway.url, {name: value for name, value in merged.items() if value is not None}, CALL)


def test_a_call_is_made_as_the_tokens_agent(gateway, server):
    assert post(gateway, bearer(gateway.token("alice"))).status == 200

    assert [(entry["agent"], entry["outcome"]) for entry in gateway.log()] == [("alice", "ok")]


def test_no_bad_token_gets_in(gateway, server, tmp_path):
    token = gateway.token()
    header, _, signature = token.rsplit(".", 2)
    other_claims = gateway.token("admin").rsplit(".", 2)[1]
    attempts = {
        "none": {},
        "empty": bearer(""),
        "made up": bearer("let-me-in"),
        "another scheme": {"Authorization": f"Basic {token}"},
        "unsigned": bearer(token.removesuffix(signature)),
        "altered": bearer(f"{header}.{other_claims}.{signature}"),
        "of another gateway": bearer(Gateway(tmp_path / "other").token()),
    }

    responses = {name: post(gateway, headers) for name, headers in attempts.items()}

    assert {name: response.status for name, response in responses.items()} == dict.fromkeys(attempts, 401)
    assert all(response.headers["WWW-Authenticate"].startswith("Bearer") for response in responses.values())
    assert server.calls() == []


@pytest.mark.parametrize("verb", ["GET", "DELETE"])
def test_a_session_id_is_no_substitute_for_a_token(gateway, verb):
    client = gateway.connect("http")

    assert fetch(verb, client.url, {"Mcp-Session-Id": client.headers["Mcp-Session-Id"]}).status == 401


def test_a_token_expires_though_it_was_once_accepted(gateway, server):
    assert gateway.serve_http().url
    headers = bearer(gateway.token(scope=(*EVERYTHING, "--ttl", "3s")))

    assert post(gateway, headers).status == 200

    until(lambda: post(gateway, headers).status == 401, "the token to expire")


def test_a_token_reaches_only_what_it_names(gateway, server, era):
    client = gateway.http_client(era, token=gateway.token(scope=("--tools", "one__e*"))).open()

    assert sorted(client.tools()) == ["one__echo", "one__emit"]
    assert client.listing("resources/list", "resources") == client.listing("prompts/list", "prompts") == []
    assert client.call("one__count").failed
    assert client.request("resources/read", {"uri": "memo://one/greeting"}).failed
    assert client.request("prompts/get", {"name": "one__greet"}).failed
    assert server.calls() == server.seen("resources/read") == server.seen("prompts/get") == []
    assert [entry["decision"] for entry in gateway.log()] == ["deny"] * 3


def test_a_token_does_not_outrank_the_rules(gateway, server):
    gateway.configure(default="deny", rules=[])

    assert gateway.connect("http").call("one__echo").failed and server.calls() == []


@pytest.mark.parametrize("anonymous", [False, True])
def test_a_foreign_origin_or_host_is_refused(gateway, server, anonymous):
    port = urlsplit(gateway.serve_http(*(["--anonymous"] if anonymous else [])).url).port
    credentials = {} if anonymous else bearer(gateway.token())
    origins = ["https://evil.example", f"http://127.0.0.1.evil.example:{port}", "http://localhost@evil.example", "null"]
    hosts = ["evil.example", f"evil.example:{port}", f"localhost.evil.example:{port}"]

    statuses = [post(gateway, {**credentials, "Origin": origin}).status for origin in origins]
    statuses += [post(gateway, {**credentials, "Host": host}).status for host in hosts]

    assert statuses == [403] * 7 and server.calls() == []
    for host in (f"localhost:{port}", f"127.0.0.1:{port}"):
        assert post(gateway, {**credentials, "Host": host, "Origin": f"http://{host}"}).status == 200


def test_anonymous_callers_act_as_the_named_agent(gateway, server):
    url = gateway.serve_http("--anonymous", "--agent", "guest").url

    HttpClient(url, {}, MODERN).call("one__echo")

    assert [entry["agent"] for entry in gateway.log()] == ["guest"]


def test_anonymous_access_is_refused_off_loopback(gateway):
    # An address reserved for documentation: no machine has it, so nothing could listen even if the check failed.
    done = gateway.run("serve", "--http", "192.0.2.1:0", "--anonymous", status=BAD_USAGE)

    assert "loopback" in done.stderr


@pytest.mark.parametrize(
    "headers",
    [
        {"Mcp-Name": "one__echo"},
        {"Mcp-Name": None},
        {"Mcp-Method": "tools/list"},
        {"Mcp-Method": None},
        {"MCP-Protocol-Version": "2025-11-25"},
        {"Mcp-Param-Region": "south"},
        {"Mcp-Param-Region": None},
    ],
    ids=str,
)
def test_headers_must_agree_with_the_body(gateway, server, headers):
    response = post(gateway, {**bearer(gateway.token()), **headers})

    assert (response.status, json.loads(response.body)["error"]["code"]) == (400, HEADER_MISMATCH)
    assert server.calls() == []


def test_a_session_belongs_to_the_agent_that_opened_it(gateway):
    alice = gateway.connect("http", agent="alice")
    as_bob = {**alice.headers, **bearer(gateway.token("bob"))}

    assert fetch("POST", alice.url, as_bob, PING).status in (403, 404)
    assert fetch("DELETE", alice.url, as_bob).status in (403, 404)
    assert alice.request("ping").result == {}


def test_an_unknown_or_ended_session_is_not_found(gateway):
    client = gateway.connect("http")

    assert fetch("POST", client.url, {**client.headers, "Mcp-Session-Id": "made-up"}, PING).status == 404
    assert fetch("DELETE", client.url, client.headers).status in (200, 204)
    assert fetch("POST", client.url, client.headers, PING).status == 404


def test_an_abandoned_session_expires(gateway):
    gateway.configure(limits={"idle_timeout": "1s"})
    client = gateway.connect("http")

    client.close()

    def expired():
        # Each look counts as use of the session, so they must be further apart than the timeout.
        time.sleep(2.5)
        return fetch("POST", client.url, client.headers, PING).status == 404

    until(expired, "the session to expire")
