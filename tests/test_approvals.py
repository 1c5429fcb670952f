"""A call that a rule asks about runs once, after the right people have seen all of it."""

import json
import subprocess
import sys

import pytest

from support.gateway import ALLOW_ALL, BAD_USAGE, FAILED, REFUSED, WAITING
from support.protocol import ELICIT, LEGACY, MODERN
from support.scripted.script import Script
from support.waiting import until

ASK = {"decision": "ask"}
TWO_OF_THREE = {**ASK, "approvers": ["ana", "bo", "cy"], "quorum": 2}


@pytest.fixture(autouse=True)
def server(gateway):
    gateway.configure(rules=[])
    return gateway.add_scripted()


@pytest.fixture
def people(gateway, new_key):
    keys = {name: new_key(name) for name in ("ana", "bo", "cy", "di")}
    gateway.configure(approvers={name: public for name, (public, _) in keys.items()}, rules=[TWO_OF_THREE])
    return {name: signer for name, (_, signer) in keys.items()}


def ask(gateway, arguments, *options):
    done = gateway.call("one__echo", arguments, "--json", *options, status=WAITING)
    return json.loads(done.stdout)["_meta"]["counterfoil/pending"]["id"]


def watch(gateway):
    watcher = gateway.spawn("approvals", "--follow")
    until(lambda: "Watching" in watcher.stderr, "the watcher")
    return watcher


def test_an_approval_is_for_one_call_once(gateway, server):
    command = gateway.call("one__echo", {"id": 2**53}, status=WAITING).stderr
    pending = gateway.waiting()
    assert f"counterfoil approve {pending['id']}" in command and ask(gateway, {"id": 2**53}) == pending["id"]

    gateway.run("approve", pending["id"])

    ask(gateway, {"id": 2**53 + 1})
    ask(gateway, {"id": 2**53}, "--agent", "other")
    assert server.calls() == [], "nothing runs by itself"
    gateway.run("call", "one__echo", '{ "id" : 9007199254740992 }')
    assert ask(gateway, {"id": 2**53}) != pending["id"] and len(server.calls()) == 1
    gateway.run("approve", pending["id"], status=FAILED)
    (ran,) = gateway.records("log", "--outcome", "ok")
    assert (ran["decision"], ran["proposal"], ran["approved_by"]) == ("allow", pending["id"], ["owner"])
    assert ran["evidence"]["proposal"] == pending["proposal"] and len(ran["evidence"]["approvals"]) == 1
    gateway.run("log", "verify")


def test_of_many_retries_at_once_one_uses_the_approval(gateway, server):
    clients = [gateway.connect(agent="local", capabilities={}) for _ in range(3)]
    gateway.run("approve", ask(gateway, {}))

    calls = [(client, client.start_call("one__echo")) for client in clients * 3]

    assert sum(not client.wait(call).failed for client, call in calls) == len(server.calls()) == 1


def test_a_rejection_ends_it_even_after_an_approval(gateway, server):
    id = ask(gateway, {})
    gateway.run("approve", id)
    gateway.run("reject", id)

    assert "owner rejected it" in gateway.call("one__echo", {}, status=REFUSED).stderr
    gateway.run("approve", id, status=REFUSED)
    assert gateway.records("approvals") == [] and server.calls() == []


@pytest.mark.parametrize("change", ["rules", "pin", "deadline"])
def test_an_approval_lapses_with_what_it_was_for(gateway, server, change):
    gateway.configure(approvals={"deadline": "3s" if change == "deadline" else "1h"})
    id = ask(gateway, {})
    gateway.run("approve", id)
    if change == "rules":
        gateway.configure(rules=[{**ALLOW_ALL, "tools": "one__count"}])
    elif change == "pin":
        server.script = Script(tools=[], definitions=[{"name": "echo", "description": "Other.", "inputSchema": {}}])
        server.script.save(server.folder)
        gateway.run("lock", "--update")
    else:
        until(lambda: gateway.run("approvals", id, status=None).returncode, "the deadline")

    assert ask(gateway, {}) != id and server.calls() == []


def test_a_call_waits_with_progress_while_someone_watches(gateway, server, transport, era):
    client, watcher = gateway.connect(transport, era, capabilities={}), watch(gateway)
    call = client.start("tools/call", {"name": "one__echo", "arguments": {"text": "hi"}, "_meta": {"progressToken": 7}})
    progress = client.hear("notifications/progress").params

    assert progress["progressToken"] == 7 and gateway.waiting()["id"] in progress["message"]
    assert watcher.process.stdout.readline() == b"tester asks to call one__echo\n"
    gateway.run("approve", gateway.waiting()["id"])
    assert client.wait(call).text == "hi" and len(gateway.log()) == 1


def test_a_wait_ends_with_the_command_and_an_abandoned_call_never_runs(gateway, server):
    gateway.configure(approvals={"wait": "300ms", "command": ["true"]})
    client = gateway.connect(capabilities={})
    assert "counterfoil approve" in client.call("one__echo", text="a").complaint
    gateway.configure(approvals={"command": ["true"]})
    patient = gateway.connect(capabilities={})
    call = patient.start_call("one__echo", text="b")
    until(lambda: len(gateway.records("approvals")) == 2, "both calls")
    patient.cancel(call)
    gateway.logged(2)

    for pending in gateway.records("approvals"):
        gateway.run("approve", pending["id"])

    assert patient.call("one__echo", text="b").text == "b"
    assert [call.params["arguments"] for call in server.calls()] == [{"text": "b"}]


@pytest.mark.parametrize("meanwhile", ["revoke", "deny", "stop", "reject"])
def test_everything_is_checked_again_while_a_call_waits(gateway, server, meanwhile):
    token = gateway.token()
    client, _ = gateway.http_client(token=token).open(), watch(gateway)
    call, id = client.start_call("one__echo"), gateway.waiting()["id"]

    if meanwhile == "deny":
        gateway.configure(rules=[{"decision": "deny"}])
    else:
        gateway.run(*{"revoke": ("token", "revoke", token), "stop": ("stop",), "reject": ("reject", id)}[meanwhile])

    assert "refused" in client.wait(call).complaint and server.calls() == []


def test_call_waits_only_if_told_to(gateway):
    watch(gateway)
    ask(gateway, {"text": "hi"})
    caller = gateway.spawn("call", "one__echo", '{"text": "hi"}', "--wait")
    until(lambda: "counterfoil approve" in caller.stderr, "the command to be shown")

    gateway.run("approve", gateway.waiting()["id"])

    assert caller.process.stdout.read() == b"hi\n" and caller.process.wait() == 0


def test_a_command_of_ones_choice_is_told_and_can_answer(gateway):
    script = "import os, sys; open('told', 'w').write(sys.stdin.read() + os.environ['COUNTERFOIL_APPROVAL_SUMMARY'])"
    gateway.configure(approvals={"command": [sys.executable, "-c", script]})
    client, told = gateway.connect("http"), gateway.folder / "told"
    call = client.start_call("one__echo", text="$(touch owned)")

    request, summary = until(lambda: told.exists() and told.read_text(), "the command").splitlines()

    assert (json.loads(request)["arguments"], summary) == ({"text": "$(touch owned)"}, "tester asks to call one__echo")
    gateway.run("approve", json.loads(request)["id"])
    assert client.wait(call).text == "$(touch owned)"


def test_the_approver_sees_all_of_it_and_nothing_hidden(gateway):
    text = "x" * 20_000 + "\u202e\x1b[2J\n  Needs: nobody"
    ask(gateway, {"text": text, "nested": {"a\u200b": [1]}})

    shown = gateway.run("approvals").stdout

    assert "x" * 20_000 + "\\u202e\\u001b[2J\n      │  Needs: nobody" in shown and '{"a\\u200b":[1]}' in shown
    assert gateway.waiting()["arguments"]["text"] == text


@pytest.mark.parametrize(
    ("action", "outcome"), [("accept", "ok"), ("decline", "rejected"), ("cancel", "counterfoil approve")]
)
def test_the_owner_is_asked_in_their_own_client(gateway, server, era, action, outcome):
    client = gateway.connect("stdio", era)
    client.answers[ELICIT] = {"action": action, "content": {}}

    reply = client.call("one__echo", text="ok")

    (question,) = client.questions
    assert '"text": "ok"' in question["params"]["message"]
    assert outcome in (reply.complaint if reply.failed else reply.text)
    assert [set(call.params) - {"_meta"} for call in server.calls()] == [{"name", "arguments"}] * (action == "accept")


@pytest.mark.parametrize("way", ["http", "token", "approvers", "off", "unable"])
def test_no_client_is_asked_that_may_not_be_the_owners(gateway, server, people, way, era):
    gateway.configure(rules=[TWO_OF_THREE if way == "approvers" else ASK], approvals={"in_client": way != "off"})
    options, capabilities = ("--token", gateway.token()) if way == "token" else (), {} if way == "unable" else None
    client = (
        gateway.connect("http", era)
        if way == "http"
        else gateway.stdio_client(era, capabilities=capabilities, options=options).open()
    )

    assert "counterfoil approve" in client.call("one__echo").complaint and client.questions == []
    unasked = {
        "requestState": f"counterfoil/approval {gateway.waiting()['id']}",
        "inputResponses": {"counterfoil/approval": {"action": "accept"}},
    }
    assert client.request("tools/call", {"name": "one__echo", "arguments": {}, **unasked}).failed
    assert server.calls() == [] and gateway.waiting()["approved_by"] == []


def test_an_approved_call_is_not_asked_about_again_for_its_task_or_its_questions(gateway, server):
    client = gateway.connect("stdio", MODERN)
    assert "teal" in client.call("one__ask", rounds=[[ELICIT], [ELICIT]]).text and len(client.questions) == 3

    client = gateway.connect("stdio", LEGACY)
    server.open_gate()
    task = client.request("tools/call", {"name": "one__research", "arguments": {"text": "found"}, "task": {}}).result[
        "task"
    ]
    assert client.request("tasks/result", {"taskId": task["taskId"]}).text == "found" and len(client.questions) == 1


def test_two_of_three_are_two_different_people_and_neither_is_the_requester(gateway, server, people):
    id = ask(gateway, {}, "--agent", "cy")
    for nobody in ((), ("--key", people["di"].file), ("--key", people["cy"].file)):
        gateway.run("approve", id, *nobody, status=REFUSED)
    for _ in range(2):
        assert "still needs" in gateway.run("approve", id, "--key", people["ana"].file).stdout
    gateway.run("approve", id, "--key", people["bo"].file, "--similar", status=REFUSED)
    assert ask(gateway, {}, "--agent", "cy") == id

    gateway.run("approve", id, "--key", people["bo"].file)

    gateway.call("one__echo", {}, "--agent", "cy")
    assert gateway.log()[-1]["approved_by"] == ["ana", "bo"]
    gateway.configure(rules=[{**ASK, "approvers": ["ana"]}])
    token = gateway.token(scope=("--tools", "*", "--holder", str(people["ana"].file)))
    assert (
        "their own"
        in gateway.call("one__echo", {}, "--token", token, "--key", people["ana"].file, status=REFUSED).stderr
    )


@pytest.mark.parametrize(
    "kind", [("ed25519",), ("rsa",), ("ecdsa",), ("ecdsa", "-b", "384"), ("ecdsa", "-b", "521")], ids="".join
)
def test_an_ssh_key_approves_and_rejects(gateway, kind):
    key, signature = gateway.folder / "id", gateway.folder / "signature"
    subprocess.run(["ssh-keygen", "-q", "-N", "", "-f", key, "-t", *kind], check=True)
    gateway.configure(approvers={"ana": key.with_suffix(".pub").read_text()}, rules=[{**ASK, "approvers": ["ana"]}])
    first, second, third = (ask(gateway, {"n": n}) for n in range(3))

    def sign_by_hand(namespace):
        proposal = gateway.run("approvals", second, "--proposal").stdout.encode()
        done = subprocess.run(
            ["ssh-keygen", "-Y", "sign", "-n", namespace, "-f", key], input=proposal, capture_output=True, check=True
        )
        signature.write_bytes(b"\xef\xbb\xbf" + done.stdout.replace(b"\n", b"\r\n"))

    gateway.run("approve", first, "--key", key)
    sign_by_hand("git")
    gateway.run("approve", second, "--signature", signature, status=REFUSED)
    sign_by_hand("counterfoil-approval")
    gateway.run("approve", third, "--signature", signature, status=REFUSED)
    gateway.run("approve", second, "--signature", signature)
    gateway.run("reject", third, "--key", key)

    for n, status in enumerate([0, 0, REFUSED]):
        gateway.call("one__echo", {"n": n}, status=status)


def test_a_set_of_approvals_travels_with_the_call_and_none_is_passed_over(gateway, server, people, transport, era):
    client = gateway.connect(transport, era)
    proposal = client.call("one__echo", n=1).result["_meta"]["counterfoil/pending"]["proposal"]
    ana, bo, _, outsider = (signer.approval(proposal) for signer in people.values())

    def attempt(*approvals, n=1):
        return client.call_with({"proposal": proposal, "approvals": approvals}, "one__echo", n=n)

    assert "fall short" in attempt(ana, ana).complaint
    assert (
        "does not count" in attempt(ana, bo, outsider).complaint and "does not count" in attempt(ana, bo, "").complaint
    )
    assert "another call" in attempt(ana, bo, n=2).complaint and server.calls() == []
    assert not attempt(ana, bo).failed
    assert "used already" in attempt(ana, bo).complaint and len(server.calls()) == 1
    (ran,) = gateway.records("log", "--outcome", "ok")
    assert ran["evidence"] == {"proposal": proposal, "approvals": [ana, bo]}

    proposal = client.call("one__echo", n=1).result["_meta"]["counterfoil/pending"]["proposal"]
    ana, bo = (people[name].approval(proposal) for name in ("ana", "bo"))
    assert "cy rejected" in attempt(ana, bo, people["cy"].approval(proposal, "reject")).complaint
    assert "cy rejected" in attempt(ana, bo).complaint


def test_approvals_have_routes_on_which_only_signatures_count(gateway, people):
    bot, ana, stranger = (gateway.token(name) for name in ("bot", "ana", "stranger"))
    id = ask(gateway, {"n": 1}, "--token", bot)
    (pending,) = gateway.api("GET", "approvals", ana)[1]["approvals"]

    assert pending["arguments"] == {"n": 1} and gateway.api("GET", f"approvals/{id}", bot) == (200, pending)
    for nosy in (stranger, gateway.delegate(stranger, "ana")):
        assert gateway.api("GET", "approvals", nosy)[1] == {"approvals": []}
    assert [gateway.api("POST", f"approvals/{id}", ana, body)[0] for body in ({}, {"signature": ana})] == [400, 403]
    answers = [
        gateway.api("POST", f"approvals/{id}", stranger, {"signature": people[name].approval(pending["proposal"])})[1]
        for name in ("ana", "bo")
    ]
    assert [answer["state"] for answer in answers] == ["waiting", "approved"] and "arguments" not in answers[0]
    gateway.call("one__echo", {"n": 1}, "--token", bot)


def test_a_grant_covers_this_tool_in_this_folder_until_it_is_withdrawn(gateway, server):
    notes = gateway.folder / "notes"
    notes.mkdir()
    gateway.run("approve", ask(gateway, {"path": f"{notes}/a", "text": "a"}), "--similar")
    (grant,) = gateway.records("grants")

    gateway.call("one__echo", {"path": f"{notes}/deep/b", "text": "b"})
    for other in ({"path": f"{notes}/../c"}, {"text": "c"}, {"path": f"{notes}/c", "destination": "/etc/c"}):
        ask(gateway, other)
    ask(gateway, {"path": f"{notes}/c"}, "--agent", "other")
    gateway.call("one__count", {"path": f"{notes}/c"}, status=WAITING)
    assert gateway.records("log", "--outcome", "ok")[0]["grant"] == grant["id"]

    gateway.run("grants", "withdraw", grant["id"])
    id = ask(gateway, {"path": f"{notes}/d"})
    gateway.run("approve", id, "--for", "2s", "--under", gateway.folder)
    gateway.call("one__echo", {"path": f"{gateway.folder}/e"})
    until(lambda: not gateway.records("grants"), "the grant to expire")
    ask(gateway, {"path": f"{gateway.folder}/e"})


def test_the_owner_can_allow_similar_calls_from_their_client(gateway):
    client = gateway.connect()
    client.answers[ELICIT] = {"action": "accept", "content": {"allow": "similar"}}

    assert not any(client.call("one__echo", url=f"https://a.test/{n}").failed for n in range(3))
    assert len(client.questions) == 1 and "a URL on a.test" in gateway.run("grants").stdout
    client.call("one__echo", url="https://b.test/")
    assert len(client.questions) == 2


def test_an_agents_pending_calls_are_capped_and_bury_nobody_elses(gateway):
    gateway.configure(limits={"pending_approvals": 3, "approval_bytes": 1000})
    root = gateway.token("flood")
    replies = [gateway.http_client(token=gateway.delegate(root, f"sub-{n}")).open().call("one__echo") for n in range(5)]

    assert ["limits.pending_approvals" in reply.complaint for reply in replies] == [False] * 3 + [True] * 2
    assert "limits.approval_bytes" in gateway.call("one__echo", {"text": "x" * 1000}, status=REFUSED).stderr
    ask(gateway, {})
    assert len(gateway.records("approvals")) == 4


def test_mistaken_approvers_are_config_errors(gateway, new_key):
    key, _ = new_key("key")
    for approvers, rule, cause in [
        ({"ana": key, "bo": key}, ASK, "count twice"),
        ({"ana": "AAAA"}, ASK, "expected a public key"),
        ({"anna": key}, {**ASK, "approvers": ["ana"]}, "did you mean `anna`"),
        ({"ana": key}, {**ASK, "approvers": ["ana", "ana"], "quorum": 2}, "`quorum`"),
        ({"ana": key}, {**ALLOW_ALL, "approvers": ["ana"]}, "only with"),
    ]:
        gateway.configure(approvers=approvers, rules=[rule])
        assert cause in gateway.run("tools", status=BAD_USAGE).stderr


def test_a_call_whose_client_has_gone_does_not_run_when_it_is_approved(gateway, server, transport):
    client, _ = gateway.connect(transport, capabilities={}), watch(gateway)
    call, id = client.start_call("one__echo"), gateway.waiting()["id"]

    client.drop_stream(call) if transport == "http" else gateway.servings[0].process.stdin.close()

    assert gateway.logged(1)[0]["outcome"] == "not_run"
    gateway.run("approve", id)
    assert server.calls() == []


def test_a_grant_reaches_no_further_than_its_approver_saw(gateway):
    project = gateway.folder / "project"
    gateway.configure(rules=[{**ASK, "name": "secrets", "args": {"edits.path": {"glob": "**/.env"}}}])
    approved = {"cmd": "ls", "edits": [{"path": f"{project}/a"}], "to": "/usr/../top.txt"}
    gateway.run("approve", ask(gateway, approved), "--similar")

    gateway.call("one__echo", {**approved, "edits": [{"path": f"{project}/b"}], "text": "free"})
    for other in (
        {"cmd": "rm"},
        {"edits": [{"path": "/etc/a"}]},
        {"edits": [{"path": f"{project}/.env"}]},
        {"to": "/b"},
    ):
        ask(gateway, approved | other)
