"""A plugin is signed, confined, and otherwise a server like any other."""

import base64
import hashlib
import json
import sqlite3
import uuid

import pytest
from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from support.gateway import BAD_USAGE, FAILED, REFUSED
from support.installed import BINARY
from support.plugins import EXAMPLES, Unruly, install, trust_publisher

SQL = BINARY.with_name("counterfoil-sql")


@pytest.fixture
def database(gateway):
    path = gateway.folder / "shop.db"
    with sqlite3.connect(path) as connection:
        connection.executescript("CREATE TABLE fruit (name, kg); INSERT INTO fruit VALUES ('fig', 2), ('pear', 0.5)")
    install(gateway, "sql", SQL, args=[str(path)], sandbox={"read": [str(path)]})
    return path


@pytest.mark.parametrize("plugin", [SQL, EXAMPLES / "plugin.py"], ids=["rust", "python"])
def test_the_examples_pass_every_conformance_case(gateway, plugin):
    cases = gateway.records("plugin", "check", str(plugin))

    assert len(cases) == 15 and all(case["passed"] for case in cases)


@pytest.mark.parametrize(
    ("fault", "mend", "failing"),
    [
        ("blake3(payload).digest() != content_id", "False", {"wrong_content_id", "sealed_payload"}),
        ("channel.ready(nonce,", "channel.ready(bytes(32),", {"handshake"}),
        ("    channel.lock.acquire()", "    time.sleep(60)", {"shutdown"}),
        ("if self.read():", "if False:", {"trailing_bytes"}),
    ],
)
def test_check_names_the_cases_that_a_plugin_fails(gateway, fault, mend, failing):
    path = gateway.folder / "faulty"
    path.write_text((EXAMPLES / "plugin.py").read_text().replace(fault, mend))
    contract = ("--heartbeat", "100ms", "--grace", "1s", "--teardown", "1500ms", "--capability", "count_words")
    gateway.run("plugin", "sign", path, "--key", trust_publisher(gateway), *contract)

    cases = map(json.loads, gateway.run("--json", "plugin", "check", path, status=FAILED).stdout.splitlines())

    assert {case["case"] for case in cases if not case["passed"]} == failing


def test_the_python_example_serves_any_client(gateway, transport, era):
    install(gateway, "words", EXAMPLES / "plugin.py")
    client = gateway.connect(transport, era)

    assert list(client.tools()) == ["words__count_words"]
    assert json.loads(client.call("words__count_words", text="a b a").text) == {"a": 2, "b": 1}


def test_the_sql_example_reads_and_cannot_write(gateway, database):
    client = gateway.connect()
    query = client.tools()["sql__query"]
    assert query["inputSchema"]["required"] == ["sql"] and "rows" in query["outputSchema"]["properties"]

    found = client.call("sql__query", sql="SELECT * FROM fruit WHERE kg < ?", parameters=[1])
    assert found.result["structuredContent"] == {"columns": ["name", "kg"], "rows": [["pear", 0.5]], "truncated": False}
    assert client.call("sql__query", sql="SELECT * FROM fruit", limit=1).result["structuredContent"]["truncated"]
    assert "CREATE TABLE fruit" in client.call("sql__schema").text
    for sql in [
        "DELETE FROM fruit",
        "SELECT 1; DELETE FROM fruit",
        "ATTACH ':memory:' AS other",
        "VACUUM INTO 'x'",
        "PRAGMA hard_heap_limit = 1",
    ]:
        assert client.call("sql__query", sql=sql).failed
    assert client.call("sql__query", sq="").result["_meta"]["counterfoil/failure"]["code"] == "invalid_arguments"


def test_the_sql_example_reads_a_database_in_wal_mode_whether_or_not_it_is_open(gateway):
    (folder := gateway.folder / "data").mkdir()
    install(gateway, "sql", SQL, args=[str(folder / "a.db")], sandbox={"read": [str(folder)]})
    writer = sqlite3.connect(folder / "a.db")
    writer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (7)")

    for _ in ("open", "closed"):
        assert "[[7]]" in gateway.call("sql__query", {"sql": "SELECT n FROM t"}).stdout
        writer.close()


def test_a_plugins_receipt_that_holds_a_secret_is_kept_only_as_its_digest(gateway):
    Unruly(gateway, env={"API_TOKEN": "sk-9f8e7d6c5b4a"})

    gateway.call("p__echo", {"receipt": "GET /?key=sk-9f8e7d6c5b4a"})

    (receipt,) = gateway.log()
    assert "evidence" not in receipt and receipt["hops"][0]["receipt"]


def test_the_kit_answers_others_while_one_call_is_slow_and_stops_that_when_asked(gateway, database):
    client = gateway.connect()
    endless = client.start_call(
        "sql__query", sql="WITH n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT max(i) FROM n"
    )

    assert all(not client.call("sql__schema").failed for _ in range(5))
    client.cancel(endless)

    assert gateway.logged(6)[-1]["outcome"] == "cancelled"
    gateway.stop()
    assert "refused_to_exit" not in gateway.servings[0].stderr


def test_a_stranger_can_check_a_manifest(gateway):
    path = Unruly(gateway).path
    manifest, (shown,) = path.with_suffix(".manifest").read_bytes(), gateway.records("plugin", "verify", str(path))

    key = Ed25519PublicKey.from_public_bytes(base64.urlsafe_b64decode(shown["publisher"].split(":")[1] + "="))
    key.verify(manifest[-64:], blake3(manifest[:-65], derive_key_context="blut.plugin-manifest.v1").digest())
    assert shown["executable"] == blake3(path.read_bytes(), derive_key_context="blut.plugin-executable.v1").hexdigest()
    assert shown["capabilities"] == ["echo", "hold", "misbehave"]


@pytest.mark.parametrize("pin", [True, False])
@pytest.mark.parametrize(
    "fault", ["wrong_signature", "unknown_key", "changed_executable", "unsigned", "invalid_manifest"]
)
def test_what_is_not_as_it_was_signed_never_starts(gateway, fault, pin):
    plugin = Unruly(gateway, pin=pin, sandbox=False)
    manifest = plugin.path.with_suffix(".manifest")
    {
        "wrong_signature": lambda: manifest.write_bytes(manifest.read_bytes().replace(b"hold", b"hole")),
        "unknown_key": lambda: gateway.configure(publishers=[gateway.line("key", "new", "other")]),
        "changed_executable": plugin.edit,
        "unsigned": manifest.unlink,
        "invalid_manifest": lambda: manifest.write_bytes(manifest.read_bytes() + b"\n"),
    }[fault]()

    assert fault in gateway.run("plugin", "verify", plugin.path, status=REFUSED).stderr
    assert fault in gateway.call("p__echo", {}, status=REFUSED).stderr
    assert [(entry["decision"], entry["outcome"]) for entry in gateway.log()] == [("deny", "not_run")]
    assert not plugin.events("start")


def test_a_contract_that_is_not_valid_is_not_signed(gateway):
    plugin = Unruly(gateway)
    sign = ("plugin", "sign", plugin.path, "--key", trust_publisher(gateway), "--capability", "echo")

    assert "less than the interval" in gateway.run(*sign, "--grace", "10ms", status=BAD_USAGE).stderr
    assert "more than 1 MiB" in gateway.run(*sign, "--max-frame", "2000000", status=BAD_USAGE).stderr


def test_what_runs_is_a_sealed_copy_in_the_sandbox(gateway):
    plugin, client = Unruly(gateway), gateway.connect()
    assert client.call("p__echo").text == "first"
    plugin.edit()

    (script,) = [word for word in client.call("p__echo", path="/proc/self/cmdline").text.split("\0") if "/fd/" in word]
    assert 'VERSION = "first"' in client.call("p__echo", path=script).text
    assert "PermissionError" in client.call("p__echo", path=str(gateway.folder / "publisher.jwk")).complaint


def test_an_undeclared_capability_never_reaches_the_process(gateway):
    plugin = Unruly(gateway, pin=False)
    gateway.configure(routes={"either": {"targets": [{"server": "p", "tool": tool} for tool in ("secret", "echo")]}})
    client = gateway.connect()

    assert set(client.tools()) == {"either", "p__hold", "p__misbehave"}
    assert client.call("p__secret").failed and client.call_with({"target": "p__secret"}, "either").failed
    assert not plugin.events("invoke")


def test_its_tools_are_ruled_planned_and_receipted(gateway):
    plugin = Unruly(gateway)
    gateway.configure(rules=[{"decision": "allow"}, {"args": {"text": {"equals": "no"}}, "decision": "deny"}])

    gateway.call("p__echo", {"text": "no"}, status=REFUSED)
    gateway.call("p__echo", {"text": "yes"})

    (receipt,), (invoke,) = gateway.records("log", "show", "1"), plugin.events("invoke")
    own = b"seen " + uuid.UUID(receipt["id"]).bytes
    assert receipt["evidence"] == {"plugin_receipts": [base64.b64encode(own).decode()]}
    bound = hashlib.sha256(bytes.fromhex(receipt["result_salt"]) + own).hexdigest()
    assert receipt["hops"] == [
        {"target": "p__echo", "protocol": "bpc2", "request": str(invoke["request"]), "receipt": bound}
    ]
    assert receipt["plan_content"]["target"]["name"] == "p__echo" and "files" in receipt["sandbox"]
    gateway.run("log", "verify")


def test_large_payloads_go_by_sealed_memory(gateway):
    plugin, client = Unruly(gateway), gateway.connect()

    for text in ["small", "é" * 3_000_000]:
        assert client.call("p__echo", text=text).text == text

    assert [invoke["lease"] for invoke in plugin.events("invoke")] == [0, "memfd"]


@pytest.mark.parametrize(("habit", "goes_on"), [("declines", True), ("fails", False)])
def test_only_a_retryable_failure_goes_to_the_fallback(gateway, habit, goes_on):
    Unruly(gateway, name="a", habit=habit)
    spare = Unruly(gateway, name="b")
    gateway.configure(routes={"either": {"targets": [{"server": server, "tool": "echo"} for server in "ab"]}})

    reply = gateway.connect().call("either", text="done")

    assert reply.text == "done" if goes_on else reply.complaint == "full: there is no room"
    (receipt,) = gateway.log()
    assert receipt.get("tried") == ([["a__echo", "error"]] if goes_on else None)
    assert len(receipt["hops"]) == 1 + goes_on == 1 + len(spare.events("invoke"))


def test_a_newly_signed_version_waits_for_the_lock(gateway):
    plugin = Unruly(gateway)
    gateway.run("lock")
    plugin.edit()
    plugin.sign()

    assert "lock --update p" in gateway.call("p__echo", {}, status=REFUSED).stderr
    assert "+ executable" in gateway.run("lock", "--update", "p").stdout
    assert gateway.call("p__echo", {}).stdout == "second\n"


def test_a_publisher_that_is_no_longer_trusted_is_stopped(gateway):
    plugin, client = Unruly(gateway, "--in-flight", "1"), gateway.connect()
    client.call("p__echo")
    sent, queued = client.start_call("p__hold"), client.start_call("p__echo")
    plugin.wait_for("invoke", 2)

    gateway.configure(publishers=[])

    assert "unknown_key" in client.wait(queued).complaint
    plugin.open_gate()
    assert not client.wait(sent).failed
    plugin.wait_until_gone()
    assert "unknown_key" in client.call("p__echo").complaint
