"""What travels with a call is enforced, recorded, and kept from its tool."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.gateway import ALLOW_ALL, BAD_USAGE, REFUSED, WAITING

PREFLIGHT = "counterfoil/preflight"


def usd(amount):
    return {"amount": amount, "currency": "USD"}


@pytest.fixture(autouse=True)
def server(gateway):
    return gateway.add_scripted(currency="USD", prices={"bulk": {"argument": "size"}})


class DecisionService(ThreadingHTTPServer):
    """Answers as the authorization that it is sent tells it to."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.server.requests.append((self.path, self.headers["Authorization"], request))
            status, _, body = request["context"]["authorization"].partition(" ")
            if status == "silence":
                self.server.closing.wait(20)
                return
            self.send_response(int(status))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body.encode())

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.requests, self.closing = [], threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()


@pytest.fixture
def service(gateway):
    service = DecisionService()
    url = f"http://127.0.0.1:{service.server_port}/access/v1/evaluation"
    gateway.configure(
        rules=[{**ALLOW_ALL, "require": ["authorization"]}],
        authorization={"url": url, "timeout": "2s", "headers": {"Authorization": "Bearer pep-12345"}},
    )
    yield service
    service.closing.set()
    service.shutdown()
    service.server_close()


def test_a_nonce_is_for_one_call_by_one_caller_once(gateway, server, transport, era):
    gateway.configure(rules=[{**ALLOW_ALL, "require": ["nonce"]}])
    client, other = gateway.connect(transport, era), gateway.connect(transport, era, agent="other")
    nonce = client.request(PREFLIGHT, {"name": "one__echo", "arguments": {"text": "a"}}).result["nonce"]

    assert "requires its nonce" in client.call("one__echo", text="a").complaint
    assert "another call" in client.call_with({"nonce": nonce}, "one__echo", text="b").complaint
    assert "another call or caller" in other.call_with({"nonce": nonce}, "one__echo", text="a").complaint
    assert "not valid" in client.call_with({"nonce": nonce[:-4] + "AAAA"}, "one__echo", text="a").complaint
    assert server.calls() == []
    assert client.call_with({"nonce": nonce}, "one__echo", text="a").text == "a"
    assert "used already" in client.call_with({"nonce": nonce}, "one__echo", text="a").complaint
    assert [entry["outcome"] for entry in gateway.log() if "nonce" in entry] == ["ok", "not_run"]


def test_a_preflight_has_a_route_and_a_command(gateway, server):
    token = gateway.token(scope=("--tools", "one__echo", "--max-calls", "2"))
    status, answer = gateway.api("POST", "preflight", token, {"name": "one__echo", "arguments": {"n": 1}})

    assert (status, answer["needs_approval"], server.calls()) == (200, False, [])
    for nonce in (answer["nonce"], gateway.line("preflight", "one__echo", '{"n":1}', "--token", token)):
        gateway.call("one__echo", {"n": 1}, "--token", token, "--nonce", nonce)
    assert [gateway.api("POST", "preflight", token, body)[0] for body in ({"name": "one__count"}, {})] == [403, 400]
    gateway.run("preflight", "one__count", "--token", token, status=REFUSED)


def test_an_intent_caps_the_price_and_a_rule_asks_from_an_amount(gateway, server):
    gateway.configure(rules=[{**ALLOW_ALL, "require": ["intent"], "ask_from": usd(100)}])

    def pay(size, *options, status):
        return gateway.call("one__bulk", {"size": size}, *options, status=status).stderr

    assert "requires its intent" in pay(5, status=REFUSED)
    assert "beyond the maximum" in pay(51, "--purpose", "lunch", "--max-amount", "50USD", status=REFUSED)
    pay(5, "--purpose", "lunch", "--max-amount", "50EUR", status=REFUSED)
    pay(50, "--purpose", "lunch", "--max-amount", "99USD", status=0)
    pay(5, "--purpose", "lunch", "--max-amount", "100USD", status=WAITING)
    pay(100, "--purpose", "lunch", status=WAITING)

    (paid,) = gateway.records("log", "--outcome", "ok")
    assert (paid["price"], paid["evidence"]) == (usd(50), {"intent": {"purpose": "lunch", "max_amount": usd(99)}})
    assert len(server.calls()) == 1
    gateway.call("one__echo", {}, "--purpose", "nothing holds me to it", "--max-amount", "1USD", status=WAITING)
    gateway.run("approve", gateway.records("approvals")[0]["id"], "--similar", status=REFUSED)


def test_a_model_is_recorded_as_asserted_unless_the_token_fixes_it(gateway):
    some = gateway.token(scope=("--tools", "*", "--models", "small-*"))
    one = gateway.token(scope=("--tools", "*", "--models", "small-1"))
    metadata = {"id": "large", "provider": "acme"}

    gateway.connect().call_with({"model": metadata}, "one__echo")
    gateway.call("one__echo", {}, "--token", some, "--model", "small-2")
    gateway.call("one__echo", {}, "--token", one)
    for token, claim in [(some, ()), (some, ("--model", "large")), (one, ("--model", "small-2"))]:
        assert "model" in gateway.call("one__echo", {}, "--token", token, *claim, status=REFUSED).stderr

    log = gateway.log()
    assert [entry["model"] for entry in log[:3]] == [
        {"asserted": "large"},
        {"asserted": "small-2"},
        {"fixed_by_token": "small-1"},
    ]
    assert log[0]["evidence"] == {"model": metadata}
    gateway.call("one__echo", {}, "--token", gateway.delegate(some, "itself", "--models", "small-3"))
    assert gateway.log()[-1]["model"] == {"asserted": "small-3"}


def test_only_a_plain_yes_from_the_decision_service_lets_a_call_through(gateway, server, service):
    client, yes = gateway.connect(), '200 {"decision": true}'
    noes = [
        '200 {"decision": false}',
        '200 {"decision": "true"}',
        "200 yes",
        '500 {"decision": true}',
        "307 ",
        "silence",
    ]

    assert "requires its authorization" in client.call("one__echo").complaint
    for answer in noes:
        assert "decision service" in client.call_with({"authorization": answer}, "one__echo").complaint
    assert server.calls() == [] and len(service.requests) == len(noes)
    assert not client.call_with({"authorization": yes, "intent": {"purpose": "test"}}, "one__echo", n=2**53 + 1).failed

    path, credentials, request = service.requests[-1]
    assert (path, credentials) == ("/access/v1/evaluation", "Bearer pep-12345")
    assert (request["subject"]["id"], request["action"]) == ("tester", {"name": "tools/call"})
    assert request["resource"] == {"type": "tool", "id": "one__echo", "properties": {"arguments": {"n": 2**53 + 1}}}
    assert request["context"]["intent"] == {"purpose": "test"}
    log = gateway.log()
    assert [entry.get("authorized") for entry in log] == [None, False, None, None, None, None, None, True]
    assert "authorization_digest" in log[-1]["evidence"] and "decision\\" not in json.dumps(log)


def test_with_no_service_an_authorization_refuses(gateway, server):
    assert "no service" in gateway.call("one__echo", {}, "--authorization", "anything", status=REFUSED).stderr
    gateway.configure(rules=[{**ALLOW_ALL, "require": "authorization"}])
    assert "[authorization]" in gateway.run("tools", status=BAD_USAGE).stderr and server.calls() == []


def test_evidence_that_is_not_understood_refuses_and_the_rest_of_meta_is_relayed(gateway, server, transport):
    client = gateway.connect(transport)
    for evidence in ({"nonse": "a"}, {"intent": "a"}, {"approvals": "a"}, {"authorization": "x" * 70_000}):
        assert client.call_with(evidence, "one__echo").error["code"] == -32602
    assert server.calls() == [] and len(gateway.log()) == 4

    client.request("tools/call", {"name": "one__echo", "_meta": {"counterfoil/model": "m", "vendor/x": 1}})

    assert server.calls()[0].params["_meta"].keys() - {"counterfoil/token_ref"} == {"vendor/x"}


def test_evidence_is_covered_by_its_receipt_and_erased_with_the_arguments(gateway):
    gateway.configure(rules=[])
    gateway.call("one__echo", {"text": "private-argument"}, "--purpose", "private-purpose", status=WAITING)
    gateway.run("log", "verify")

    gateway.run("log", "erase", "--all")

    assert [file.name for file in gateway.state.glob("store*") if b"private-" in file.read_bytes()] == []
    gateway.run("log", "verify")
