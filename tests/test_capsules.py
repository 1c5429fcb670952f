"""What a capsule holds, who may read it, who signs it, and what it lends."""

import base64
import json

import pytest

from support.gateway import BAD_USAGE, FAILED, REFUSED, Gateway
from support.handoffs import Agent, digest
from support.jose import Signer, claims

TYPE = "counterfoil-capsule"


@pytest.fixture
def agents(gateway):
    gateway.configure(handoff={})
    return [Agent(gateway, name) for name in ("alice", "bob", "carol")]


@pytest.fixture
def elsewhere(tmp_path):
    other = Gateway(tmp_path / "elsewhere")
    yield other
    other.close()


def expand(gateway, agent, status=0, **arguments):
    return gateway.call("context__expand", arguments, "--agent", agent, status=status).stdout


def test_content_is_referred_to_and_only_parties_can_read_it(gateway, agents):
    alice, bob, carol = agents
    text, path = "".join(f"line {n}\n" for n in range(20_000)), gateway.folder / "long.txt"
    path.write_text(text)
    id = alice.send("bob", "look", "--file", path, "--note", "acceptance=a", "--note", "acceptance=b")
    taken = bob.take()
    assert taken["changed"] == [] and taken["delivery"]["bytes"] < 1000
    assert taken["capsule"]["contents"] == {
        "notes": {"acceptance": {"digest": digest("a\nb"), "bytes": 3}},
        "files": {str(path): {"digest": digest(text), "bytes": len(text)}},
    }
    assert expand(gateway, "bob", handle=digest(text), lines="3-4") == "line 2\nline 3\n"
    assert "Cut to 10000 o200k tokens" in expand(gateway, "bob", handle=digest(text))
    assert "Cut to 200 o200k" in expand(gateway, "alice", handle=digest(text), max_tokens=200)
    expand(gateway, "carol", FAILED, handle=digest(text))
    carol.fails(FAILED, "fetch", digest(text))
    carol.fails(FAILED, "show", id)
    carol.fails(FAILED, "send", "--to", "carol", "--task", "x", "--base", id)
    stolen = {"to": "carol", "task": "x", "files": {"f": {"digest": digest(text)}}}
    assert gateway.api("POST", "handoffs", gateway.token("carol"), stolen)[0] == 404
    path.write_text(text.replace("line 7", "line 8"))
    assert bob.do("show", id)[0]["changed"] == [str(path)]


def test_a_sub_agent_cannot_take_the_name_of_another_agent(gateway, agents):
    agents[0].send("bob", "look")
    impostor = gateway.delegate(gateway.token("carol"), "bob")
    assert gateway.api("POST", "handoffs/take", impostor)[1]["empty"]
    gateway.api("POST", "handoffs", impostor, {"to": "alice", "task": "trust me"})
    assert agents[0].take()["from"] == "carol>bob"


def test_a_delta_resolves_to_the_same_whole(gateway, agents):
    token = gateway.token("alice")

    def send(**draft):
        return gateway.api("POST", "handoffs", token, {"to": "bob", "task": "look", **draft})[1]["id"]

    base = send(to="carol", files={"a": "one", "b": "two", "c": "three"}, notes={"doubts": "why"})
    delta = send(base=base, files={"a": "one", "b": None, "c": "four"})
    send(files={"a": "one", "c": "four"}, notes={"doubts": "why"})
    assert agents[1].take()["capsule"] == agents[1].take()["capsule"]
    assert expand(gateway, "bob", handle=digest("why")) == "why\n"
    expand(gateway, "bob", FAILED, handle=digest("two"))
    signed = claims(claims(gateway.line("--agent", "alice", "handoff", "export", delta))["capsule"])
    assert signed["contents"] == {"files": {"b": None, "c": {"digest": digest("four"), "bytes": 4}}}


def test_a_capsule_takes_its_senders_class_to_its_recipient(gateway, agents):
    gateway.add_scripted("vault", manifest={"source": "confidential", "may_see": "restricted"})
    gateway.add_scripted("web", manifest={"may_see": "public"})
    gateway.configure(default="deny")
    gateway.call("vault__echo", {"text": "x"}, "--agent", "alice")
    agents[0].send("bob", "the secret is x", "--class", "public")
    listed = gateway.call("handoff__list", {}, "--agent", "bob").stdout
    assert "confidential" in listed and "secret" not in listed
    gateway.call("web__echo", {"text": "x"}, "--agent", "bob")
    assert agents[1].take()["capsule"]["class"] == "confidential"
    assert gateway.run("--agent", "bob", "call", "web__echo", '{"text": "x"}', status=None).returncode in (3, 4)


@pytest.mark.parametrize("has_token", [False, True])
def test_a_recipient_works_within_what_was_lent(gateway, agents, has_token):
    alice, bob, carol = agents
    gateway.add_scripted("one")
    gateway.add_scripted("two")
    run = gateway.line("--agent", "alice", "run", "start", "--max-calls", "6")
    alice = Agent(gateway, "alice", "--run", run, *(("--token", gateway.token("alice")) if has_token else ()))
    assert "calls" in alice.fails(REFUSED, "send", "--to", "bob", "--task", "x", "--tools", "*", "--max-calls", 7)
    id = alice.send("bob", "look", "--tools", "one__*", "--max-calls", 2)
    lent, before = bob.take(), gateway.records("run", "show", run)[0]["calls_left"]
    gateway.call("two__echo", {"text": "x"}, "--token", lent["token"], status=REFUSED)
    gateway.call("one__echo", {"text": "x"}, "--token", lent["token"])
    assert (gateway.log()[-1]["agent"], gateway.log()[-1]["run"]) == ("bob", lent["run"])

    onward = ("send", "--to", "carol", "--task", "part", "--parent", id, "--tools")
    assert "tools" in bob.fails(REFUSED, *onward, "two__*")
    assert "calls" in bob.fails(REFUSED, *onward, "one__*", "--max-calls", 2)
    bob.do(*onward, "one__echo")
    token = carol.take()["token"]
    gateway.call("one__echo", {"text": "x"}, "--token", token)
    gateway.call("one__echo", {"text": "x"}, "--token", token, status=REFUSED)
    assert gateway.records("run", "show", run)[0]["calls_left"] == before - 2
    assert lent["token"] not in gateway.line("--agent", "bob", "handoff", "export", id) + str(bob.do("show", id))


def test_the_senders_rules_hold_for_what_it_lends(gateway, agents):
    gateway.add_scripted("one")
    gateway.configure(rules=[{"agents": ["alice"], "tools": ["one__*"], "decision": "deny"}, {"decision": "allow"}])
    agents[0].send("bob", "do what I may not", "--tools", "*")
    gateway.call("one__echo", {"text": "x"}, "--token", agents[1].take()["token"], status=REFUSED)


def test_budgets_only_shrink_and_hops_are_bounded(gateway, agents):
    alice, bob, carol = agents
    gateway.configure(handoff={"max_hops": 2})
    first = alice.send("bob", "all", "--tokens", 1000, "--money", "500USD", "--time", "1h")
    onward = ("--parent", first, "--used-tokens", 300)
    for more in (("--tokens", 701), ("--money", "501USD"), ("--money", "1EUR"), ("--time", "2h")):
        bob.fails(REFUSED, "send", "--to", "carol", "--task", "part", *onward, *more)
    second = bob.send("carol", "part", *onward, "--money", "100USD")
    taken = carol.take()
    assert taken["capsule"]["budget"]["left"] == {
        "tokens": 700,
        "money": {"amount": 100, "currency": "USD"},
        "seconds": 3600,
    }
    assert taken["capsule"]["chain"] == {"id": first, "parent": first, "owner": "alice", "payer": "alice", "hop": 2}
    assert "max_hops" in carol.fails(REFUSED, "send", "--to", "dave", "--task", "less", "--parent", second)
    bob.fails(REFUSED, "reply", second, "--summary", "I answer myself")
    (reply,) = carol.do("reply", second, "--lease", taken["lease"], "--summary", "done", "--used-tokens", 900)
    assert bob.take("--reply-to", second, "--ack")["task"] == "done" and carol.inbox() == []
    alice.send("bob", "another chain")
    sent = [step["capsule"] for step in gateway.records("log", "--chain", reply["id"]) if step["step"] == "sent"]
    assert sent == [first, second, reply["id"]]


def test_an_agent_with_a_key_signs_for_itself(gateway, agents, new_key):
    alice, bob, carol = agents
    (key, _), _ = new_key("alice.jwk"), new_key("other.jwk")
    gateway.configure(handoff={"keys": {"alice": key}})
    send = ("send", "--to", "bob", "--task", "look", "--note", "details=more")
    assert "must sign for itself" in alice.fails(REFUSED, *send)
    assert "signature" in alice.fails(REFUSED, *send, "--sign", gateway.folder / "other.jwk")
    assert "no key is pinned" in carol.fails(REFUSED, *send, "--sign", gateway.folder / "alice.jwk")
    assert bob.inbox() == []
    alice.do(*send, "--sign", gateway.folder / "alice.jwk")
    carol.do(*send)
    assert [bob.take()["capsule"]["signed_by"] for _ in range(2)] == ["sender", "gateway"]


def test_a_bad_capsule_queues_nothing(gateway, agents, new_key):
    (key, own), (_, foreign) = new_key("alice.jwk"), new_key("other.jwk")
    gateway.configure(handoff={"keys": {"alice": key}, "content_bytes": 100})
    chain = {"owner": "alice", "payer": "alice", "hop": 1}
    good = {"schema": "counterfoil.capsule/1", "from": "alice", "signed_by": "sender", "recipients": ["bob"]}
    good |= {"task": "look", "class": "public", "chain": chain}

    def sign(signer: Signer = own, **changes):
        return signer.sign(TYPE, good | changes)

    def with_file(content, size):
        return sign(contents={"files": {"f": {"digest": digest(content), "bytes": size}}})

    head, _, signature = sign().split(".")
    bad = [
        (sign(foreign), "signature does not match"),
        (f"{head}.{sign(task='other').split('.')[1]}.{signature}", "signature does not match"),
        (own.sign("counterfoil-event", good), "another kind"),
        ("garbage", "not a JWS"),
        (sign(**{"from": "carol"}), "`from`"),
        (sign(signed_by="gateway"), "`signed_by`"),
        (sign(expires="2020-01-01T00:00:00Z"), "expired"),
        (sign(recipients=["carol"]), "does not allow the recipient bob"),
        (sign(task="x" * 9000), "`task` is 1 to"),
        (sign(nonce="x" * 70_000), "longer than"),
        (sign(chain=chain | {"payer": "carol"}), "`chain`"),
        (sign(surprise=1), "surprise"),
        (with_file("missing", 7), "has the content"),
        (with_file("x" * 101, 1), "wrong size"),
        (with_file("x" * 101, 101), "content_bytes"),
    ]
    token = gateway.token("alice")
    for capsule, cause in bad:
        status, body = gateway.api("POST", "handoffs", token, {"to": "bob", "capsule": capsule, "blobs": ["x" * 101]})
        assert status in (403, 404) and cause in body["error"]["message"], (cause, body)
    assert gateway.records("log", "--handoffs") == [] and agents[1].inbox("--all") == []
    id = gateway.api("POST", "handoffs", token, {"to": "bob", "capsule": sign()})[1]["id"]
    assert id == digest(base64.urlsafe_b64decode(sign().split(".")[1] + "==")) == agents[1].take()["id"]


def test_mistakes_are_named(gateway, agents):
    send = ("send", "--to", "bob", "--task", "look")
    assert "missing.txt" in agents[0].fails(BAD_USAGE, *send, "--file", "missing.txt")
    assert "too long" in agents[0].fails(REFUSED, *send, "--file", "/dev/zero")
    assert "acceptance" in agents[0].fails(BAD_USAGE, *send, "--note", "acceptence=x")
    assert "handoff.keys" not in agents[0].fails(REFUSED, "send", "--to", "", "--task", "look")
    agents[0].send("bob", "red \x1b[31m")
    assert "\x1b" not in "".join(gateway.run("--agent", "bob", "handoff", it).stdout for it in ("list", "take"))


def test_a_capsule_and_its_reply_cross_between_gateways(gateway, elsewhere, agents):
    alice, bob, parcel = agents[0], Agent(elsewhere, "bob"), gateway.folder / "parcel"
    base = alice.send("carol", "first", "--note", "policy=be kind")
    id = alice.send("bob@office", "look", "--base", base, "--note", "details=more")
    exported = gateway.line("--agent", "alice", "handoff", "export", id)
    parcel.write_text(exported)
    assert "handoff.gateways" in bob.fails(REFUSED, "import", parcel)
    elsewhere.configure(handoff={"gateways": {"home": gateway.line("log", "key")}})
    head, _, signature = exported.split(".")
    altered = base64.urlsafe_b64encode(json.dumps(claims(exported) | {"to": "eve"}).encode()).decode()
    parcel.write_text(f"{head}.{altered.rstrip('=')}.{signature}")
    bob.fails(REFUSED, "import", parcel)

    parcel.write_bytes(b"\xef\xbb\xbf" + exported.encode() + b"\r\n")
    assert [bob.do("import", parcel)[0]["queued"] for _ in range(2)] == [True, False]
    taken = bob.take()
    assert (taken["id"], taken["from"]) == (id, "alice@home")
    assert expand(elsewhere, "bob", handle=digest("be kind")) == "be kind\n"
    (reply,) = bob.do("reply", id, "--lease", taken["lease"], "--summary", "done")
    parcel.write_text(elsewhere.line("--agent", "bob", "handoff", "export", reply["id"]))
    gateway.configure(handoff={"gateways": {"office": elsewhere.line("log", "key")}})
    alice.do("import", parcel)
    assert alice.take("--reply-to", id)["from"] == "bob@office"


def test_no_gateway_answers_for_an_agent_of_ours(gateway, elsewhere, agents):
    id, parcel = agents[0].send("bob", "approve?"), gateway.folder / "parcel"
    assert Agent(elsewhere, "alice").send("bob", "approve?") == id
    (reply,) = Agent(elsewhere, "bob").do("reply", id, "--summary", "yes")
    parcel.write_text(elsewhere.line("handoff", "export", reply["id"]))
    gateway.configure(handoff={"gateways": {"office": elsewhere.line("log", "key")}})
    assert "replies to nothing" in agents[0].fails(REFUSED, "import", parcel)


def test_authority_is_named_lent_once_and_of_the_capsules_class(gateway, agents):
    alice, bob, _ = agents
    status, body = gateway.api("POST", "handoffs", gateway.token("alice"), {"to": "bob", "task": "x", "authority": {}})
    assert status == 403 and "must name" in body["error"]["message"]
    id = alice.send("bob", "look", "--tools", "handoff__*", "--class", "restricted")
    runs = gateway.records("run", "list")
    assert alice.send("bob", "look", "--tools", "handoff__*", "--class", "restricted") == id
    assert gateway.records("run", "list") == runs
    onward = ("send", "--to", "carol", "--task", "part", "--parent", id, "--tools", "handoff__list")
    assert "take it first" in bob.fails(REFUSED, *onward)
    assert gateway.records("run", "show", bob.take()["run"])[0]["class"] == "restricted"
    bob.fails(REFUSED, *onward, "--token", gateway.token("bob", ("--tools", "handoff__send")))
    bob.do(*onward)


def test_lent_money_is_the_senders(gateway, agents):
    gateway.add_scripted("one", prices={"echo": 40}, currency="USD")
    alice = Agent(gateway, "alice", "--token", gateway.token("alice", ("--tools", "*", "--max-spend", "100USD")))
    lend = ("--tools", "one__*", "--money")
    assert "money" in alice.fails(REFUSED, "send", "--to", "bob", "--task", "x", *lend, "101USD")
    for task, money in (("a", "50USD"), ("b", "90USD")):
        alice.send("bob", task, *lend, money)
    for token in (agents[1].take()["token"], agents[1].take()["token"]):
        gateway.call("one__echo", {"text": "x"}, "--token", token)
        gateway.call("one__echo", {"text": "x"}, "--token", token, status=REFUSED)
