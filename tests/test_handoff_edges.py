"""Handoffs as tools, over HTTP and over A2A."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.edges import a2a_message, a2a_request
from support.gateway import REFUSED
from support.handoffs import Agent, answer_in, digest
from support.http_client import fetch


@pytest.fixture(autouse=True)
def handoffs(gateway):
    gateway.configure(handoff={})


def test_two_ordinary_clients_cooperate(gateway, era):
    alice, bob = (gateway.connect(era=era, agent=name) for name in ("alice", "bob"))
    names = set(bob.tools())
    assert {"handoff__send", "handoff__take", "handoff__reply", "context__expand"} <= names
    draft = {"to": "bob", "task": "add", "notes": {"details": "1 and 2"}, "wait": "20s"}
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(lambda: alice.call("handoff__send", **draft).result)
        taken = answer_in(bob.call("handoff__take", wait="20s").result)
        details = bob.call("context__expand", handle=taken["capsule"]["contents"]["notes"]["details"]["digest"]).result
        assert details["content"][0]["text"] == "1 and 2"
        reply = {"id": taken["id"], "lease": taken["lease"], "summary": "added", "notes": {"result": "3"}}
        assert [answer_in(bob.call("handoff__reply", **reply).result)["queued"] for _ in range(2)] == [True, False]
        assert asked.result()["content"][0]["text"] == "3" and answer_in(asked.result())["task"] == "added"
    assert Agent(gateway, "local").inbox("--all") == []
    assert [it["tool"] for it in gateway.log() if it["agent"] == "alice"] == ["handoff__send"]


def test_without_the_table_agents_have_no_handoffs(gateway):
    del gateway.config["handoff"]
    gateway.configure()
    assert "handoff__" not in gateway.run("tools").stdout
    status, body = gateway.api("POST", "handoffs", gateway.token(), {"to": "bob", "task": "x"})
    assert status == 404 and "[handoff]" in body["error"]["message"]


def test_rules_and_tokens_govern_every_way_in(gateway):
    allowed = {"tools": ["handoff__send"], "args": {"to": {"glob": "bob"}}, "decision": "allow"}
    gateway.configure(default="deny", rules=[allowed])
    token, narrow = gateway.token("alice"), gateway.token("alice", ("--tools", "files__*"))
    assert gateway.api("POST", "handoffs", token, {"to": "carol", "task": "x"})[0] == 403
    assert gateway.api("POST", "handoffs", narrow, {"to": "bob", "task": "x"})[0] == 403
    assert gateway.api("POST", "handoffs/take", token)[0] == 403
    gateway.run("handoff", "send", "--to", "carol", "--task", "x", "--token", token, status=REFUSED)
    gateway.run("handoff", "list", "--all", "--token", token, status=REFUSED)
    refused = a2a_request(gateway, token, "SendMessage", {"message": a2a_message({"text": "x"})}, "carol")
    assert refused["result"]["task"]["status"]["state"] == "TASK_STATE_REJECTED"
    assert Agent(gateway, "local").inbox("--all") == []
    gateway.run("handoff", "send", "--to", "bob", "--task", "x", "--token", token)


def test_the_routes(gateway):
    alice, bob, picture = gateway.token("alice"), gateway.token("bob"), bytes(range(256))

    def ok(verb, route, token, body=None):
        status, answer = gateway.api(verb, route, token, body)
        assert status == 200, answer
        return answer

    enclosed = base64.b64encode(picture).decode()
    id = ok("POST", "handoffs", alice, {"to": "bob", "task": "x", "evidence": {"p": {"base64": enclosed}}})["id"]
    assert ok("GET", f"blobs/{digest(picture)}", bob)["base64"] == enclosed
    lease = {"lease": ok("POST", "handoffs/take", bob, {"lease_time": "1h"})["lease"]}
    assert ok("POST", f"handoffs/{id}/extend", bob, lease)["state"] == "leased"
    assert ok("POST", f"handoffs/{id}/nack", bob, lease | {"quarantine": True})["state"] == "dead"
    assert gateway.api("POST", f"handoffs/{id}/ack", bob, lease)[0] == 409
    assert [it["state"] for it in ok("GET", "handoffs", bob)["capsules"]] == ["dead"]
    ok("POST", f"handoffs/{id.replace(':', '%3A')}/requeue", bob)
    ok("POST", f"handoffs/{id}/ack", bob, {"lease": ok("POST", "handoffs/take", bob)["lease"]})
    assert ok("GET", f"handoffs/{id}", alice)["state"] == "acknowledged"
    ok("POST", f"handoffs/{id}/reply", bob, {"summary": "seen"})
    assert ok("POST", "handoffs/take", alice, {"ack": True})["lease"] is None
    for body in ({"to": "bob"}, {"to": "bob", "task": "x", "note": 1}, [1], {"to": "bob", "task": "x", "id": id}):
        assert gateway.api("POST", "handoffs", alice, body)[0] in (400, 403)


def test_an_a2a_message_is_a_task_that_completes_with_the_reply(gateway):
    token, bob = gateway.token("alice"), Agent(gateway, "bob")
    url = gateway.url.replace("/mcp", "/a2a/bob")
    card = json.loads(fetch("GET", f"{url}/.well-known/agent-card.json", {"Authorization": f"Bearer {token}"}).body)
    assert (card["name"], card["supportedInterfaces"][0]["url"]) == ("bob", url)

    def ask(*parts):
        return a2a_request(gateway, token, "SendMessage", {"message": a2a_message(*parts)}, "bob")["result"]["task"]

    with ThreadPoolExecutor() as pool:
        asked = pool.submit(ask, {"text": "add\nthese"}, {"data": {"a": 1}})
        taken = bob.take("--wait", "20s")
        contents = taken["capsule"]["contents"]
        assert (taken["task"], contents["notes"]["details"]["digest"]) == ("add", digest("add\nthese"))
        assert list(contents["files"]) == ["data-1.json"]
        bob.do("reply", taken["id"], "--lease", taken["lease"], "--summary", "it is 1")
        assert asked.result()["status"]["state"] == "TASK_STATE_COMPLETED"
        assert asked.result()["artifacts"][0]["parts"][0]["text"] == "it is 1"

        asked = pool.submit(ask, {"text": "poison"})
        taken = bob.take("--wait", "20s")
        bob.do("nack", taken["id"], "--lease", taken["lease"], "--quarantine")
        assert asked.result()["status"]["state"] == "TASK_STATE_FAILED"


def test_an_idempotency_key_covers_a_draft_that_differs_each_time(gateway):
    headers = {"Authorization": f"Bearer {gateway.token()}", "Idempotency-Key": "k"}
    url, draft = gateway.url.replace("/mcp", "/v1/handoffs"), {"to": "bob", "task": "x", "ttl": "1h", "notes": None}
    ids = {json.loads(fetch("POST", url, headers, draft).body)["id"] for _ in range(2)}
    assert list(ids) == Agent(gateway, "bob").inbox()
    assert gateway.api("GET", "handoffs?dead=true", gateway.token("bob"))[1]["capsules"] == []
