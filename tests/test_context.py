"""A budget gives the model less, and loses nothing."""

import hashlib
import json
import os

import pytest

from support.gateway import ALLOW_ALL, BAD_USAGE, FAILED, REFUSED
from support.protocol import LEGACY
from support.scripted.script import Script
from support.waiting import until

REST = "counterfoil/rest"
LINES = "".join(f"line {number} of a long report\n" for number in range(1, 2001))


@pytest.fixture
def server(gateway):
    return gateway.add_scripted()


@pytest.fixture
def root(gateway):
    folder = gateway.folder / "root"
    folder.mkdir()
    (folder / "report.txt").write_text(LINES)
    gateway.configure(context={"roots": [str(folder)]})
    return folder


def kept(reply):
    return reply.result["content"][0]["text"]


def rest(reply):
    return reply.result["_meta"][REST]


def read_on(client, reply):
    text = kept(reply)
    while REST in reply.result["_meta"]:
        reply = client.call("context__expand", **rest(reply))
        text += kept(reply)
    return text


def cut(gateway, *options, text=LINES):
    """The handle of a result that was cut."""
    done = gateway.call("one__echo", {"text": text}, "--max-tokens", "200", "--json", *options)
    return json.loads(done.stdout)["_meta"][REST]["handle"]


def expands(gateway, handle, *options):
    arguments = json.dumps({"handle": handle, "lines": "2"})
    done = gateway.run("call", "context__expand", arguments, *options, status=None)
    assert done.stdout == "line 2 of a long report\n" or "no such handle" in done.stderr
    return done.returncode == 0


def test_with_no_budget_nothing_is_touched_counted_or_listed(gateway, server):
    client = gateway.connect()

    assert client.call("one__echo", text=LINES).text == LINES
    assert "context__expand" not in client.tools() and "tokens" not in gateway.log()[0]


def test_a_long_result_is_cut_at_a_line_and_the_rest_follows(route):
    route.gateway.configure(max_tokens={"one__*": 3000}, default="deny")
    route.gateway.configure(rules=[{"tools": ["one__echo"], "decision": "allow"}])
    client, _ = route.open()

    reply = client.call("one__echo", text=LINES)

    assert kept(reply).endswith("report\n") and "o200k" in reply.text and rest(reply)["handle"] in reply.text
    assert read_on(client, reply) == LINES and "context__expand" in client.tools()
    assert all(entry["tokens"]["delivered"] <= 3000 for entry in route.gateway.log())
    assert client.call("one__echo", text="short").text == "short"


@pytest.mark.parametrize("smallest", range(4))
def test_the_smallest_budget_wins(gateway, server, smallest):
    tool, run, task, call = (300 if place == smallest else 900 for place in range(4))
    gateway.configure(max_tokens={"*": 5000, "one__e*": tool})
    run = gateway.line("run", "start", "--max-tokens", str(run))
    options = (
        "--run",
        run,
        "--max-tokens",
        str(call),
        "--task",
        json.dumps({"id": "t", "intent": "", "max_tokens": task}),
    )

    gateway.call("one__echo", {"text": LINES}, *options)

    (receipt,) = gateway.records("log", "show", "0")
    assert receipt["plan_content"]["context_budget"] == 300 and 250 < receipt["tokens"]["delivered"] <= 300


def test_a_budget_too_small_for_the_notice_is_refused_before_anything_runs(gateway, server):
    assert "at least 100" in gateway.connect().call_with({"max_tokens": 5}, "one__echo").complaint
    assert "at least 100" in gateway.run("run", "start", "--max-tokens", "0", status=BAD_USAGE).stderr
    gateway.configure(max_tokens={"*": 99})
    assert "at least 100" in gateway.run("tools", status=BAD_USAGE).stderr and server.calls() == []


def test_a_budget_for_no_tool_draws_a_warning(gateway, server):
    gateway.configure(max_tokens={"echo": 500})

    assert "matches no tool" in gateway.run("tools").stderr


def test_a_result_that_cannot_be_cut_to_its_schema_is_still_on_record_as_done(gateway):
    schema = {"type": "object", "properties": {"all": {"minItems": 900}}}
    gateway.add_scripted(
        script=Script(tools=[], definitions=[{"name": "raw", "inputSchema": {}, "outputSchema": schema}])
    )
    client, whole = gateway.connect(), {"all": list(range(900))}

    reply = client.call_with(
        {"max_tokens": 500}, "one__raw", result=json.dumps({"content": [], "structuredContent": whole})
    )

    assert "succeeded" in reply.complaint and gateway.log()[0]["outcome"] == "ok"
    assert json.loads(read_on(client, client.call("context__expand", **rest(reply)))) == whole


def test_a_long_error_is_cut_too_and_a_short_one_stays_an_error(gateway, server):
    client = gateway.connect()

    def fail(message):
        line = f'{{"jsonrpc":"2.0","id":@ID,"error":{json.dumps({"code": -1, "message": message})}}}'
        return client.call_with({"max_tokens": 2000}, "one__emit", lines=[line])

    assert fail("short").error["message"] == "short"
    assert json.loads(read_on(client, fail(LINES)))["message"] == LINES and gateway.log()[1]["outcome"] == "error"


def test_a_handle_is_for_its_run_and_what_comes_of_that(gateway, server):
    parent = gateway.line("run", "start")
    run = gateway.line("run", "start", "--parent", parent, "--tools", "one__echo")
    handle = cut(gateway, "--run", run)
    successor = gateway.line("run", "start", "--after", run)
    child, sibling = (gateway.line("run", "start", "--parent", above) for above in (successor, parent))

    assert all(expands(gateway, handle, "--run", heir) for heir in (run, successor, child))
    assert not any(expands(gateway, handle, "--run", other) for other in (parent, sibling))
    assert not expands(gateway, handle)
    assert not expands(gateway, cut(gateway, "--run", successor, text=LINES + "more"), "--run", run)


def test_a_token_needs_no_grant_to_expand_but_a_rule_can_forbid_it(gateway, server):
    mine, other = (gateway.token(scope=("--tools", "one__echo")) for _ in range(2))
    handle = cut(gateway, "--token", mine)

    assert expands(gateway, handle, "--token", mine) and not expands(gateway, handle, "--token", other)
    gateway.configure(rules=[ALLOW_ALL, {"tools": ["context__expand"], "decision": "deny"}])
    gateway.call("context__expand", {"handle": handle}, "--token", mine, status=REFUSED)


def test_originals_go_by_size_by_age_and_by_erasure(gateway, server):
    gateway.configure(limits={"original_bytes": int(2.5 * len(LINES))})
    handles = [cut(gateway, text=f"{LINES}needle-{number}-") for number in range(3)]
    assert [expands(gateway, handle) for handle in handles] == [False, True, True]

    gateway.run("log", "erase", "1")
    assert [expands(gateway, handle) for handle in handles] == [False, False, True]
    stored = b"".join(file.read_bytes() for file in gateway.state.glob("store.db*"))
    assert [f"needle-{number}-".encode() in stored for number in range(3)] == [False, False, True]

    gateway.configure(limits={"original_age": "1s"})
    brief = cut(gateway)
    until(lambda: not expands(gateway, brief), "the original's expiry")
    gateway.run("log", "verify")


def test_a_task_keeps_the_budget_and_the_run_of_its_call(gateway):
    server = gateway.add_scripted(script=Script(LEGACY))
    client, run = gateway.connect(), gateway.line("run", "start", "--max-tokens", "200")
    params = {"name": "one__research", "arguments": {"text": LINES}, "task": {}, "_meta": {"counterfoil/run": run}}
    task = {"taskId": client.request("tools/call", params).result["task"]["taskId"]}
    server.open_gate()

    assert "context__expand" in client.request("tasks/result", task).text
    gateway.run("run", "close", run)
    assert "closed" in client.request("tasks/get", task).complaint


def test_log_totals_tokens_for_each_tool_and_run(gateway, server):
    cut(gateway), cut(gateway), gateway.call("one__bulk", {"size": 5000})

    bulk, echo, run = gateway.records("log", "--tokens")

    assert echo["delivered"] == sum(entry["tokens"]["delivered"] for entry in gateway.log()[:2]) == run["delivered"]
    assert 25_000 < echo["left_out_estimate"] < 45_000 and echo["tokenizer"] == "o200k"
    assert (bulk["uncounted_calls"], run["calls"]) == (1, 3) and bulk["uncounted_bytes"] > 5000
    assert "o200k" in gateway.run("log", "--tokens", "--tool", "*echo").stdout


def test_a_read_is_repeatable_on_record_and_outlives_its_file(gateway, root):
    client = gateway.connect()
    first, second = (client.call("context__read", path="report.txt", lines="100-900", max_tokens=500) for _ in range(2))
    (root / "report.txt").write_text("changed")

    assert first.result["content"] == second.result["content"]
    assert read_on(client, first) == "".join(LINES.splitlines(keepends=True)[99:900])
    found = client.call("context__expand", handle=rest(first)["handle"], pattern="^line 1999 ")
    assert found.text == "1999:line 1999 of a long report\n"
    assert gateway.log()[0]["evidence"]["read"] == f"sha256:{hashlib.sha256(LINES.encode()).hexdigest()}"
    gateway.run("log", "verify")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_outline_leads_to_lines(gateway, root, encoding):
    (root / "a.py").write_text("import os\n\ndef greet(name):\n    return name\n", encoding=encoding)

    assert gateway.call("context__read", {"path": "a.py", "mode": "outline"}).stdout == "4 lines\n3-4 def greet(name)\n"
    assert gateway.call("context__read", {"path": str(root / "a.py"), "lines": [4, 9]}).stdout == "    return name\n"


def test_bad_reads_get_clear_bounded_answers(gateway, root):
    gateway.configure(limits={"message_bytes": "8 MiB"})
    os.mkfifo(root / "pipe")
    (root / "binary").write_bytes(bytes(range(128)))
    (root / "huge").touch(), os.truncate(root / "huge", 1 << 36)
    (root / "one-line").write_text("word " * 1_000_000)
    (root / "link").symlink_to(gateway.config_file)

    for arguments, cause in [
        ({"path": "pipe"}, "not a regular file"),
        ({"path": "binary"}, "not UTF-8 text"),
        ({"path": "huge"}, "limits.message_bytes"),
        ({"path": "link"}, "beneath the context roots"),
        ({"path": "../counterfoil.toml"}, "beneath the context roots"),
        ({"path": "report.txt", "mode": "outline"}, "read a range of `lines`"),
        ({"path": "report.txt", "lines": "9-3"}, "expected a range"),
        ({"path": "report.txt", "lines": "3000-"}, "last line is 2000"),
        ({"path": "report.txt", "max_tokens": 5}, "at least 100"),
        ({"path": "report.txt", "line": "3"}, "unknown field `line`"),
    ]:
        assert cause in gateway.call("context__read", arguments, status=FAILED).stderr
    assert len(gateway.call("context__read", {"path": "one-line", "max_tokens": 100}).stdout) < 600


def test_a_secret_is_masked_before_any_cut(gateway, root):
    secret = "sk-" + "q7Zx" * 10
    gateway.add_scripted(env={"API_TOKEN": secret})
    (root / "leaky.txt").write_text(f"{secret} " * 500)
    client = gateway.connect()

    assert read_on(client, client.call("context__read", path="leaky.txt", max_tokens=400)) == "[secret] " * 500
