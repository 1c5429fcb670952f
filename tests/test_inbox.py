"""The inbox: order, bounds, leases and dead letters."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.gateway import FAILED, REFUSED
from support.handoffs import Agent, digest
from support.waiting import until


def tamper(gateway, statement):
    with closing(sqlite3.connect(gateway.state / "store.db")) as store, store:
        store.execute(statement)


@pytest.fixture
def alice(gateway):
    return Agent(gateway, "alice")


@pytest.fixture
def bob(gateway):
    return Agent(gateway, "bob")


def test_agents_need_no_registration_and_no_config(gateway, alice, bob):
    del gateway.env["COUNTERFOIL_CONFIG"]
    id = gateway.line("handoff", "send", "--to", "bob", "--task", "look")
    assert alice.do("take") == []
    shown = gateway.run("--agent", "bob", "handoff", "take").stdout
    assert id in shown and "look" in shown
    assert gateway.run("--agent", "bob", "handoff", "take").stdout == ""


def test_first_in_is_first_out_and_a_lease_holds_up_nothing(alice, bob):
    ids = [alice.send("bob", f"task {n}") for n in range(3)]
    first, second = bob.take(), bob.take()
    assert [first["id"], second["id"], first["task"], first["from"]] == [*ids[:2], "task 0", "alice"]
    bob.do("nack", first["id"], "--lease", first["lease"])
    assert [bob.take("--ack")["id"], bob.take("--ack")["id"], bob.do("take", "--ack")] == [ids[0], ids[2], []]
    assert bob.inbox() == [ids[1]]


def test_the_same_capsule_is_queued_once(gateway, alice, bob):
    id = alice.send("bob", "look")
    assert alice.send("bob", "look") == id and bob.inbox() == [id]
    bob.take("--ack")
    again = gateway.run("--agent", "alice", "handoff", "send", "--to", "bob", "--task", "look")
    assert "sent before" in again.stderr and bob.inbox() == []
    assert alice.send("bob", "look", "--nonce", "2") != id


def test_the_same_task_long_after_is_new_work(gateway, alice, bob):
    id = alice.send("bob", "run the nightly tests")
    bob.take("--ack")
    tamper(gateway, "UPDATE capsules SET settled = settled - 11 * 60 * 1000")
    assert alice.send("bob", "run the nightly tests") == id and bob.inbox() == [id]


def test_a_full_inbox_refuses_and_dead_letters_count(gateway, alice, bob):
    gateway.configure(handoff={"inbox": 2})
    ids = [alice.send("bob", task) for task in "ab"]
    bob.do("nack", ids[0], "--lease", bob.take()["lease"], "--quarantine", "--reason", "poison")
    assert "handoff.inbox" in alice.fails(REFUSED, "send", "--to", "bob", "--task", "c")
    (dead,) = bob.do("list", "--dead")
    assert (dead["id"], dead["cause"], dead["reason"], bob.inbox()) == (ids[0], "quarantined", "poison", ids[1:])
    bob.fails(REFUSED, "drop", ids[1])
    bob.do("drop", ids[0])
    assert [ids[1], alice.send("bob", "c")] == bob.inbox()


def test_the_default_bound_is_128(gateway):
    gateway.configure(handoff={})
    token = gateway.token("alice")
    statuses = [gateway.api("POST", "handoffs", token, {"to": "bob", "task": f"{n}"})[0] for n in range(129)]
    assert statuses == [200] * 128 + [429]


def test_a_stale_worker_is_fenced_off(alice, bob):
    id = alice.send("bob", "look")
    stale = bob.take("--lease", "1ms")["lease"]
    live = bob.take()
    assert live["attempt"] == 2 and live["lease"] not in json.dumps(bob.do("list") + bob.do("show", id))
    for command in ("ack", "nack", "extend"):
        assert "live lease" in bob.fails(REFUSED, command, id, "--lease", stale)
    bob.fails(REFUSED, "reply", id, "--lease", stale, "--summary", "done")
    assert "no capsule" in alice.fails(FAILED, "ack", id, "--lease", live["lease"])
    assert alice.inbox() == []
    assert bob.do("extend", id, "--lease", live["lease"], "--for", "1h")[0]["until"] > live["until"]
    bob.do("ack", id, "--lease", live["lease"])
    assert "acknowledged" in bob.fails(REFUSED, "ack", id, "--lease", live["lease"])


def test_three_attempts_make_a_dead_letter_and_every_step_is_logged(gateway, alice, bob):
    id = alice.send("bob", "a secret task")
    bob.do("nack", id, "--lease", bob.take()["lease"])
    bob.take("--lease", "1ms")
    bob.take("--lease", "1ms")
    assert (bob.do("take"), bob.inbox(), bob.inbox("--dead")) == ([], [], [id])
    bob.do("requeue", id)
    assert bob.take("--ack")["attempt"] == 1
    steps = gateway.records("log", "--chain", id)
    tries = ["delivered", "returned", "delivered", "lapsed", "delivered", "dead_lettered"]
    assert [step["step"] for step in steps] == ["sent", *tries, "requeued", "delivered"]
    assert "secret" not in json.dumps(steps) and id in gateway.run("log").stdout
    gateway.run("log", "verify")


def test_a_capsule_that_expires_while_it_waits_is_not_delivered(alice, bob):
    id = alice.send("bob", "look", "--ttl", "2s")
    until(lambda: bob.inbox("--dead"), "the dead letter")
    assert bob.do("take") == [] and "expired" in bob.fails(REFUSED, "requeue", id)


@pytest.mark.parametrize("column", ["signed", "whole", "delivery"])
def test_an_unreadable_capsule_is_quarantined_and_blocks_nothing(gateway, alice, bob, column):
    ids = [alice.send("bob", task) for task in "ab"]
    tamper(gateway, f"UPDATE capsules SET {column} = replace({column}, 'e', 'f') WHERE number = 0")
    assert bob.take()["id"] == ids[1]
    assert [(it["id"], it["cause"]) for it in bob.do("list", "--dead")] == [(ids[0], "unreadable")]
    bob.do("drop", ids[0])


def test_take_waits_for_what_another_process_sends(alice, bob):
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(bob.take, "--wait", "20s")
        time.sleep(0.3)
        assert alice.send("bob", "look") == taken.result()["id"]
    assert bob.do("take", "--wait", "10ms") == []


def test_a_delivery_receipt_is_of_the_exact_text(gateway, alice, bob):
    alice.send("bob", "übersetze das")
    taken = bob.take()
    text, delivery = json.dumps(taken["capsule"], separators=(",", ":"), ensure_ascii=False), taken["delivery"]
    assert (delivery["digest"], delivery["bytes"]) == (digest(text), len(text.encode()))
    assert delivery["tokenizer"] == "o200k" and len(text) / 8 < delivery["tokens"] < len(text) / 2
    (logged,) = gateway.records("log", "show", delivery.pop("receipt"))
    assert logged["delivery"] == delivery
    gateway.run("log", "prove", logged["id"])


def test_erasing_removes_settled_capsules_and_keeps_the_rest(gateway, alice, bob):
    alice.send("bob", "task-one", "--note", "details=note-one", "--note", "policy=shared")
    alice.send("bob", "task-two", "--note", "details=note-two", "--note", "policy=shared")
    bob.take("--ack")
    gateway.run("log", "erase", "--all")
    stored = b"".join(path.read_bytes() for path in gateway.state.glob("store.db*"))
    assert b"-one" not in stored and bob.take()["task"] == "task-two"
    assert gateway.run("--agent", "bob", "handoff", "fetch", digest("shared")).stdout == "shared"
    gateway.run("log", "verify")


@pytest.mark.parametrize("is_leased", [False, True])
def test_a_damaged_letter_stops_nobody(gateway, alice, bob, is_leased):
    ids = [alice.send("bob", task) for task in "ab"]
    if is_leased:
        bob.take()
    tamper(gateway, "UPDATE letters SET letter = '{', due = due * 0 WHERE capsule = 0")
    assert (bob.take()["id"], bob.inbox("--dead")) == (ids[1], ids[:1])
    gateway.run("handoff", "requeue", ids[0])
    assert bob.take()["task"] == "a"


def test_sending_content_again_mends_it(gateway, alice, bob):
    alice.send("bob", "a", "--note", "details=sound")
    tamper(gateway, "UPDATE blobs SET content = x'00' WHERE NOT lasts")
    assert "damaged" in bob.fails(FAILED, "fetch", digest("sound"))
    alice.send("bob", "b", "--note", "details=sound")
    assert bob.do("fetch", digest("sound"))


def test_a_task_whose_reply_was_taken_can_be_asked_again(alice, bob):
    for _ in range(3):
        (sent,) = alice.do("send", "--to", "bob", "--task", "run the tests", "--wait", "1ms")
        assert (sent["queued"], sent["reply"]) == (True, None)
        (reply,) = bob.do("reply", sent["id"], "--lease", bob.take()["lease"], "--summary", "passed")
        assert reply["queued"] and alice.take("--reply-to", sent["id"], "--ack")["reply_to"] == sent["id"]


def test_an_old_reply_does_not_answer_new_work(gateway, alice, bob):
    id = alice.send("bob", "run the tests")
    bob.take()
    assert "delivered again" in bob.do("reply", id, "--summary", "failed")[0]["note"]
    tamper(gateway, "UPDATE letters SET due = 0 WHERE recipient = 'bob'")
    bob.take("--ack")
    tamper(gateway, "UPDATE capsules SET settled = 0 WHERE settled")
    assert alice.send("bob", "run the tests") == id and alice.do("take", "--reply-to", id) == []
