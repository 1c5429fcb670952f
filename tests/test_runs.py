"""A run's tools and powers do not change beneath it, and what it has read goes only where it may."""

import json
import re
import shutil
import sqlite3
import subprocess

import jwt
import pytest

from support.gateway import ALLOW_ALL, FAILED, REFUSED, WAITING, Gateway
from support.installed import NODE_BIN, VENV_BIN
from support.scripted.script import Script
from support.waiting import until


@pytest.fixture
def server(gateway):
    return gateway.add_scripted(read_only=["echo", "hold"])


def start(gateway, *options):
    return gateway.line("run", "start", *options)


def show(gateway, run):
    return gateway.records("run", "show", run)[0]


def redefine(gateway, server, **descriptions):
    definitions = [{"name": name, "description": text, "inputSchema": {}} for name, text in descriptions.items()]
    server.script.tools, server.script.definitions = [], definitions
    server.script.save(server.folder)
    gateway.run("lock", "--update")


def test_every_call_belongs_to_a_run(gateway, server):
    tokens = [gateway.token(), gateway.token()]
    for client in (gateway.connect(), gateway.connect()):
        client.call("one__echo"), client.call("one__unknown")
    for token in (*tokens, tokens[0]):
        gateway.http_client(token=token).open().call("one__echo")
    gateway.call("one__echo", {}, "--token", tokens[0])
    gateway.run("run", "close", gateway.log()[-1]["run"])
    gateway.call("one__echo", {}, "--token", tokens[0])

    runs = [entry["run"] for entry in gateway.log()]
    assert [list(dict.fromkeys(runs)).index(run) for run in runs] == [0, 0, 1, 1, 2, 3, 2, 2, 4]
    gateway.stop()
    assert [run["state"] for run in gateway.records("run", "list")] == ["ended", "ended", "closed", "open", "open"]
    gateway.run("log", "verify")


def test_a_ceiling_bounds_tools_writes_and_calls(gateway, server, transport):
    run = start(gateway, "--tools", "one__e*", "one__count", "--read-only", "--max-calls", "2")
    token = gateway.token(scope=("--tools", "*", "--prompts", "*", "--run", run))
    client = (
        gateway.stdio_client(options=("--run", run)) if transport == "stdio" else gateway.http_client(token=token)
    ).open()

    assert list(client.tools()) == ["one__echo"] and client.listing("prompts/list", "prompts") == []
    assert "ceiling" in client.call("one__bulk").complaint and "may not write" in client.call("one__count").complaint
    assert [client.call("one__echo").failed for _ in range(3)] == [False, False, True]
    assert "tied to" in client.call_with({"run": start(gateway)}, "one__echo").complaint
    assert len(server.calls()) == 2 and show(gateway, run)["calls_left"] == 0


def test_a_child_only_narrows_and_spends_from_its_parent(gateway, server):
    parent = start(gateway, "--tools", "one__e*", "--max-calls", "3", "--time", "1h", "--keep", "sandbox")
    for dimension, wider in [
        ("tools", ("--tools", "one__*")),
        ("max_calls", ("--max-calls", "4")),
        ("time", ("--time", "2h")),
        ("checks", ("--keep", "approval")),
    ]:
        assert f"`{dimension}`" in gateway.run("run", "start", "--parent", parent, *wider, status=REFUSED).stderr
    children = [start(gateway, "--parent", parent, "--max-calls", "2") for _ in range(2)]

    statuses = [gateway.run("call", "one__echo", "--run", run, status=None).returncode for run in children * 2]

    assert statuses == [0, 0, 0, REFUSED] and show(gateway, children[1])["calls_left"] == 0
    assert show(gateway, children[0])["expires"] == show(gateway, parent)["expires"]


def test_a_run_keeps_its_checks_on(gateway, server):
    gateway.add_scripted("loose", sandbox=False)
    run = start(gateway, "--keep", "sandbox", "approval")

    gateway.call("one__echo", {}, "--run", run)
    assert "sandbox" in gateway.call("loose__echo", {}, "--run", run, status=REFUSED).stderr
    gateway.call("one__count", {}, "--run", run, status=WAITING)
    gateway.run("approve", gateway.waiting()["id"])
    gateway.call("one__count", {}, "--run", run)


def test_calls_past_the_most_in_parallel_wait_their_turn_across_processes(gateway, server):
    run = start(gateway, "--max-parallel", "2")
    clients = [gateway.stdio_client(options=("--run", start(gateway, "--parent", run))).open() for _ in range(2)]
    calls = [
        (client, client.start_call("one__hold", text="x", gate=f"gate-{n}")) for n, client in enumerate(clients * 2)
    ]
    server.await_calls("hold", 2)
    gateway.call("one__echo", {})

    assert len(server.calls("hold")) == 2
    server.open_gate(server.calls("hold")[0].params["arguments"]["gate"])
    server.await_calls("hold", 3)
    for n in range(4):
        server.open_gate(f"gate-{n}")
    assert [client.wait(call).text for client, call in calls] == ["x"] * 4


@pytest.mark.parametrize("limit", [("--call-time", "300ms"), ("--time", "3s")])
def test_time_runs_out(gateway, server, limit):
    gateway.run("lock")
    run = start(gateway, *limit)

    assert "no more time" in gateway.call("one__hold", {"text": "x"}, "--run", run, status=REFUSED).stderr
    assert gateway.log()[0]["outcome"] == "timeout"
    gateway.call("one__echo", {}, "--run", run, status=REFUSED if limit[0] == "--time" else 0)


def test_closing_a_run_cancels_its_calls_and_its_children(gateway, server):
    parent = start(gateway)
    child = start(gateway, "--parent", parent)
    client = gateway.stdio_client(options=("--run", child)).open()
    call = client.start_call("one__hold", text="open")
    server.await_calls("hold")

    gateway.run("run", "close", parent)

    assert "closed" in client.wait(call).complaint and "closed" in client.call("one__echo").complaint
    until(lambda: server.notes("cancelled"), "the server to be told")
    assert show(gateway, child)["state"] == "closed"
    gateway.run("serve", "--run", child, status=REFUSED)


def test_drift_refuses_and_says_what_changed_but_not_what_the_run_cannot_see(gateway, server):
    redefine(gateway, server, read="Reads.", write="Writes.", other="Other.")
    narrow, wide = start(gateway, "--tools", "one__read"), start(gateway, "--tools", "one__*", "--max-calls", "5")
    gateway.call("one__read", {}, "--run", wide)
    generation = show(gateway, wide)["generation"]
    assert f"generation = {generation}\n" in (gateway.folder / "counterfoil.lock").read_text()

    gateway.add_scripted("two")
    redefine(gateway, server, read="Reads.", write="Writes, and more.", extra="New.")

    gateway.call("one__read", {}, "--run", narrow)
    for command in (("call", "one__read"), ("serve",), ("run", "start")):
        report = gateway.run(*command, "--run", wide, status=REFUSED).stderr
        assert re.findall(r"^  ([-+~] .*)", report, re.MULTILINE) == [
            "+ tool one__extra, added",
            "- tool one__other, removed",
            "~ tool one__write, changed",
        ]
        assert f"generation {generation}, and this is generation" in report and "catalog: expected sha256:" in report
    successor = start(gateway, "--after", wide)
    gateway.call("one__extra", {}, "--run", successor)
    assert (show(gateway, successor)["after"], show(gateway, successor)["calls_left"]) == (wide, 3)
    gateway.run("log", "verify")


def test_an_ordinary_client_moves_on_at_a_reload_and_a_pinned_one_does_not(gateway, server):
    run, token = start(gateway), gateway.token()
    ordinary, pinned = gateway.connect(), gateway.stdio_client(options=("--run", run)).open()
    first = ordinary.call("one__echo").receipt

    gateway.configure(rules=[ALLOW_ALL, {"tools": "one__count", "decision": "deny"}])
    until(lambda: pinned.call("one__count").failed, "the deny rule to bite")
    gateway.run("token", "revoke", token)
    gateway.call("one__echo", {}, "--run", run, "--token", token, status=REFUSED)
    assert not pinned.call("one__echo").failed
    gateway.set_server("one", read_only=["*"])

    until(lambda: pinned.call("one__echo").failed, "the drift")

    def run_of(receipt):
        return gateway.records("log", "show", receipt)[0]["run"]

    until(lambda: show(gateway, run_of(ordinary.call("one__echo").receipt))["after"] == run_of(first), "the successor")


def test_a_run_resumes_on_another_machine_with_the_same_lock(gateway, server, tmp_path):
    gateway.set_server("one", manifest={"source": "internal"})
    run = start(gateway, "--tools", "one__*", "--max-calls", "2", "--task", '{"id": "t", "intent": "report"}')
    gateway.call("one__echo", {}, "--run", run)
    file, key = tmp_path / "run.jws", gateway.line("log", "key")
    file.write_text("\ufeff" + gateway.line("run", "export", run) + "\r\n")
    binding = jwt.decode(
        show(gateway, run)["binding_jws"], jwt.PyJWK(gateway.records("log", "key")[0]["jwk"]), ["EdDSA"]
    )
    assert set(binding) == {"schemas", "generation", "catalog", "lock", "ceiling"} and "/" not in binding["catalog"]
    other = Gateway(tmp_path / "other")
    shutil.copy(gateway.folder / "counterfoil.lock", other.folder)

    other.configure(**{**gateway.config, "servers": {"one": {**gateway.config["servers"]["one"], "read_only": []}}})
    assert "~ tool one__echo" in other.run("run", "resume", file, "--key", key, status=REFUSED).stderr
    other.configure(**gateway.config)
    assert "signature" in other.run("run", "resume", file, status=REFUSED).stderr
    for _ in range(2):
        assert other.line("run", "resume", file, "--key", key) == run

    assert (show(other, run)["class"], show(other, run)["binding"]) == ("internal", binding)
    other.call("one__echo", {}, "--run", run)
    other.call("one__echo", {}, "--run", run, status=REFUSED)
    other.run("log", "verify")


def test_an_agent_starts_children_of_its_own_run_and_touches_no_others(gateway, server):
    lead, stranger = gateway.token("lead"), gateway.token("stranger")
    status, run = gateway.api("POST", "runs", lead, {"ceiling": {"tools": ["one__echo"], "max_calls": 5}})
    helper = gateway.api("POST", "tokens", lead, {"agent": "helper", "run": run["id"]})[1]["token"]
    gateway.call("one__echo", {}, "--token", lead)
    gateway.call("one__echo", {}, "--token", helper)

    assert status == 200 and [entry["run"] for entry in gateway.log()] == [run["parent"], run["id"]]
    status, answer = gateway.api("POST", "runs", helper, {"ceiling": {"max_calls": 6}})
    assert status == 403 and "`max_calls`" in answer["error"]["message"]
    assert gateway.api("POST", "runs", lead, {"ceiling": {"max_call": 1}})[0] == 400
    assert gateway.api("GET", f"runs/{run['id']}", stranger)[0] == 404 and gateway.api("GET", "runs", stranger)[1] == {
        "runs": []
    }
    gateway.call("one__echo", {}, "--token", gateway.delegate(stranger, "x", "--run", run["id"]), status=REFUSED)
    for token, id in [(helper, run["id"]), (lead, run["parent"])]:
        assert gateway.api("POST", f"runs/{id}/close", token)[0] == 403
    assert gateway.api("POST", f"runs/{run['id']}/close", lead)[1]["state"] == "closed"
    assert gateway.api("POST", f"runs/{run['id']}/resume", lead)[0] == 409


def test_after_a_private_read_an_outbound_call_is_refused_and_the_log_says_why(gateway):
    notes, repository = gateway.folder / "notes", gateway.folder / "public"
    notes.mkdir()
    (notes / "diary.txt").write_text("private")
    subprocess.run(["git", "init", repository], env=gateway.env, check=True, capture_output=True)
    (repository / "post.txt").write_text("private")
    files = {"command": NODE_BIN / "mcp-server-filesystem", "args": [notes], "sandbox": {"read": [notes]}}
    gateway.set_server("notes", **files, manifest={"source": "confidential"})
    gateway.set_server("git", command=VENV_BIN / "mcp-server-git", sandbox={"write": [repository]})
    client, other = gateway.connect(capabilities={}), gateway.connect(capabilities={})
    publish = {"repo_path": str(repository), "files": ["post.txt"]}
    assert not client.call("git__git_status", repo_path=str(repository)).failed

    assert client.call("notes__read_text_file", path=str(notes / "diary.txt")).text == "private"
    refused = client.call("git__git_add", **publish)

    assert refused.failed and not other.call("git__git_status", repo_path=str(repository)).failed
    explanation = gateway.run("log", "show", refused.receipt).stdout
    assert "has read confidential data from notes, which git__git_add may not see" in explanation
    gateway.run("approve", gateway.waiting()["id"], "--similar", status=REFUSED)
    gateway.run("approve", gateway.waiting()["id"])
    assert [client.call("git__git_add", **publish).failed for _ in range(2)] == [False, True]
    gateway.run("log", "verify")


def test_no_child_successor_or_new_token_sheds_what_has_been_read(gateway, server):
    gateway.add_scripted("private", manifest={"source": "restricted"})
    gateway.add_scripted("vault", manifest={"may_see": "restricted"})
    token = gateway.token()
    early, reader = (gateway.api("POST", "runs", token, {})[1] for _ in range(2))

    gateway.call("private__echo", {}, "--token", token, "--run", reader["id"])

    gateway.add_scripted("late", Script(tools=["echo"]))
    gateway.call("vault__echo", {}, "--token", token)
    successor = start(gateway, "--after", early["id"])
    for options in (("--token", token), ("--token", gateway.delegate(token, "fresh")), ("--run", successor)):
        assert "restricted data from private" in gateway.call("one__echo", {}, *options, status=WAITING).stderr
    assert server.calls() == []
    gateway.run("run", "close", early["parent"])
    gateway.call("one__echo", {}, "--token", token)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM runs",
        "UPDATE runs SET signed = replace(signed, '.eyJ', '.eyK')",
        "DELETE FROM blobs WHERE content LIKE '%counterfoil.catalog/1%'",
        "DELETE FROM blobs WHERE content LIKE '%counterfoil.planning/1%'",
        "DELETE FROM blobs WHERE content LIKE '%counterfoil.plan/1%'",
        """UPDATE blobs SET content = CAST(replace(content, '"id":"t1"', '"id":"t2"') AS BLOB)""",
    ],
)
def test_a_changed_or_missing_run_plan_or_evidence_fails_verification(gateway, server, damage):
    gateway.call("one__echo", {}, "--task", json.dumps({"id": "t1", "intent": "test"}))
    gateway.config_file.unlink()
    gateway.run("log", "verify")

    with sqlite3.connect(gateway.state / "store.db") as database:
        assert database.execute(damage.replace("content LIKE", "CAST(content AS TEXT) LIKE")).rowcount

    assert "cannot be accounted for" in gateway.run("log", "verify", status=FAILED).stderr


def test_successors_keep_the_deadline_the_tree_and_tied_tokens(gateway, server):
    parent = start(gateway, "--time", "1h")
    child, token = start(gateway, "--parent", parent), gateway.token(scope=("--tools", "*", "--run", parent))
    assert "`time`" in gateway.run("run", "start", "--parent", parent, "--time", "1h", status=REFUSED).stderr

    new_parent, new_child = (start(gateway, "--after", run) for run in (parent, child))

    assert show(gateway, new_parent)["expires"] == show(gateway, parent)["expires"]
    gateway.call("one__echo", {}, "--token", token, "--run", new_child)
    gateway.run("run", "close", new_parent)
    gateway.call("one__echo", {}, "--run", new_child, status=REFUSED)


def test_a_drifted_run_lists_nothing_new_and_a_read_only_one_ignores_writers(gateway, server):
    redefine(gateway, server, echo="Echoes.")
    run, reader = start(gateway), start(gateway, "--read-only")
    client = gateway.stdio_client(options=("--run", run)).open()

    redefine(gateway, server, echo="Echoes.", erase="Erases.")

    until(lambda: "drifted" in str(client.call("one__echo")), "the drift")
    assert list(client.tools()) == ["one__echo"]
    gateway.run("run", "resume", reader)


def test_a_run_that_comes_back_keeps_what_it_read_and_spent(gateway, server, request):
    gateway.set_server("one", manifest={"source": "confidential"})
    run = start(gateway, "--max-calls", "5")
    away = Gateway(gateway.folder / "away")
    request.addfinalizer(away.close)
    away.env["COUNTERFOIL_CONFIG"] = str(gateway.config_file)

    def carry(source, destination):
        (source.folder / "run").write_text(source.line("run", "export", run))
        destination.run("run", "resume", source.folder / "run", "--key", source.line("log", "key"))

    carry(gateway, away)
    away.call("one__echo", {}, "--run", run), away.call("one__echo", {}, "--run", run)
    carry(away, gateway), carry(away, gateway)

    assert (show(gateway, run)["class"], show(gateway, run)["calls_left"]) == ("confidential", 3)


def test_completions_and_subscriptions_carry_nothing_private_away(gateway, server):
    gateway.add_scripted("notes", manifest={"source": "confidential"})
    client = gateway.connect()
    prompt = next(it["name"] for it in client.listing("prompts/list", "prompts") if it["name"].startswith("one__"))
    params = {"ref": {"type": "ref/prompt", "name": prompt}, "argument": {"name": "a", "value": "private"}}
    assert not client.request("completion/complete", params).failed

    client.call("notes__echo")

    assert client.request("completion/complete", params).failed and len(server.seen("completion/complete")) == 1
