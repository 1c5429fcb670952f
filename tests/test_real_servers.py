"""The reference servers behind the gateway, driven by the official clients."""

import json
import os
import signal
import subprocess
from functools import partial

import pytest

from support.installed import BINARY, NODE, NODE_BIN, VENV_BIN
from support.message import text_of
from support.protocol import LEGACY, MODERN, RECEIPT_KEY
from support.python_sdk import run_with_python
from support.sdk_job import Job, Step
from support.typescript_sdk import run_with_typescript

CLIENTS = {
    "python-old": (run_with_python, LEGACY),
    "python-new": (run_with_python, MODERN),
    "typescript-sdk-old": (partial(run_with_typescript, "sdk"), LEGACY),
    "typescript-client-old": (partial(run_with_typescript, "client"), LEGACY),
    "typescript-client-new": (partial(run_with_typescript, "client"), MODERN),
}


@pytest.fixture(params=CLIENTS)
def perform(request, gateway, transport):
    run, era = CLIENTS[request.param]

    def perform(*steps):
        job = Job(era, list(steps))
        if transport == "http":
            job.headers = {"Authorization": f"Bearer {gateway.token('sdk')}"}
            job.url = gateway.url
        else:
            job.command, job.env = [str(BINARY), "--agent", "sdk", "serve"], gateway.env
        report = run(job)
        assert report.version == era
        assert {entry["id"] for entry in gateway.log()} >= {result["_meta"][RECEIPT_KEY] for result in report.results}
        gateway.run("log", "verify")
        return report

    return perform


def node_server(name, *args):
    return {"command": NODE, "args": [(NODE_BIN / name).resolve(), *args]}


def make_repository(folder, subject):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    folder.mkdir(parents=True)
    for command in (["init"], [*identity, "commit", "--allow-empty", "--message", subject]):
        subprocess.run(["git", *command], cwd=folder, env=environment, check=True, capture_output=True)
    return str(folder)


def test_filesystem_reads_inside_a_folder_only(gateway, perform):
    files = gateway.folder / "files"
    inside, outside = files / "notes" / "plan.txt", files / "salaries.txt"
    inside.parent.mkdir(parents=True)
    inside.write_text("ship on Friday")
    outside.write_text("confidential")
    gateway.set_server("files", **node_server("mcp-server-filesystem", files), sandbox={"read": [files]})
    rule = {"tools": ["files__read_text_file"], "args": {"path": {"under": inside.parent}}, "decision": "allow"}
    gateway.configure(default="deny", rules=[rule])

    report = perform(*(Step("tool", "files__read_text_file", {"path": str(path)}) for path in (inside, outside)))

    read, refused = report.results
    assert report.tools == ["files__read_text_file"]
    assert text_of(read) == "ship on Friday" and not read.get("isError")
    assert refused["isError"] and "confidential" not in text_of(refused)
    assert str(inside.parent) in text_of(refused), "the refusal says what would be allowed"
    assert [(entry["agent"], entry["arguments"], entry["decision"], entry["outcome"]) for entry in gateway.log()] == [
        ("sdk", {"path": str(inside)}, "allow", "ok"),
        ("sdk", {"path": str(outside)}, "deny", "not_run"),
    ]


def test_git_reads_one_repository_only(gateway, perform):
    repositories = gateway.folder / "repositories"
    inside = make_repository(repositories / "open", "Start the open project")
    outside = make_repository(repositories / "closed", "Start the closed project")
    gateway.set_server("git", command=VENV_BIN / "mcp-server-git", sandbox={"read": [repositories]})
    rule = {"tools": ["git__git_log"], "args": {"repo_path": {"under": inside}}, "decision": "allow"}
    gateway.configure(default="deny", rules=[rule])

    read, refused = perform(*(Step("tool", "git__git_log", {"repo_path": path}) for path in (inside, outside))).results

    assert "Start the open project" in text_of(read)
    assert refused["isError"] and "Start the closed project" not in text_of(refused)
    assert [(entry["tool"], entry["decision"], entry["outcome"]) for entry in gateway.log()] == [
        ("git__git_log", "allow", "ok"),
        ("git__git_log", "deny", "not_run"),
    ]


def test_time_answers_and_fails_in_its_own_words(gateway, perform):
    gateway.set_server("time", command=VENV_BIN / "mcp-server-time", args=["--local-timezone", "UTC"])
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}

    report = perform(
        Step("tool", "time__convert_time", noon),
        Step("tool", "time__get_current_time", {"timezone": "Nowhere/Land"}),
    )

    converted, failed = report.results
    assert sorted(report.tools) == ["time__convert_time", "time__get_current_time"]
    assert "T21:00:00+09:00" in json.loads(text_of(converted))["target"]["datetime"]
    assert failed["isError"] and "Nowhere/Land" in text_of(failed)
    assert [entry["outcome"] for entry in gateway.log()] == ["ok", "error"]


def test_everything_serves_each_feature(gateway, perform):
    gateway.set_server("all", **node_server("mcp-server-everything", "stdio"), sampling=True)

    report = perform(
        Step("tool", "all__get-sum", {"a": 2, "b": 3}),
        Step("tool", "all__get-tiny-image"),
        Step("tool", "all__get-structured-content", {"location": "Chicago"}),
        Step("tool", "all__trigger-long-running-operation", {"duration": 0.3, "steps": 3}),
        Step("tool", "all__trigger-elicitation-request"),
        Step("tool", "all__trigger-sampling-request", {"prompt": "Write a line."}),
        Step("resource", "demo://resource/dynamic/text/7"),
        Step("prompt", "all__args-prompt", {"city": "Lisbon"}),
    )

    total, image, weather, slow, elicited, sampled, resource, prompt = report.results
    assert "is 5" in text_of(total)
    assert [part["mimeType"] for part in image["content"] if part["type"] == "image"] == ["image/png"]
    assert weather["structuredContent"] == json.loads(text_of(weather))
    assert "completed" in text_of(slow) and report.progress >= 1
    assert "Ada" in text_of(elicited)
    assert "a sampled line" in text_of(sampled)
    assert "Resource 7" in resource["contents"][0]["text"]
    assert "Lisbon" in prompt["messages"][0]["content"]["text"]


def test_a_cut_result_passes_each_clients_check_of_its_output_schema(gateway, perform):
    files = gateway.folder / "files"
    files.mkdir()
    (files / "long.txt").write_text("".join(f"line {number}\n" for number in range(5000)))
    gateway.set_server("files", **node_server("mcp-server-filesystem", files), sandbox={"read": [files]})
    gateway.configure(max_tokens={"*": 400})

    (result,) = perform(Step("tool", "files__read_text_file", {"path": str(files / "long.txt")})).results

    assert not result.get("isError") and text_of(result).startswith("line 0\nline 1\n")
    assert "context__expand" in result["structuredContent"]["content"]
    assert gateway.log()[0]["tokens"]["delivered"] <= 400


def test_killing_the_first_of_two_servers_loses_no_read_and_repeats_no_write(gateway):
    folders = {name: gateway.folder / name for name in "ab"}
    for name, folder in folders.items():
        folder.mkdir()
        (folder / "same.txt").write_text("same")
        server = node_server("mcp-server-filesystem", folder)
        args = ["-c", f'echo $$ > {name}.pid; exec "$@"', "sh", server["command"], *server["args"]]
        gateway.set_server(name, command="sh", args=args, sandbox=False, pin=False, read_only=["read_*"])
    tools = ("read_text_file", "write_file")
    gateway.configure(routes={it: {"targets": [{"server": name, "tool": it} for name in folders]} for it in tools})
    client = gateway.connect(capabilities={})
    client.call("read_text_file", path="same.txt")
    first = int((gateway.folder / "a.pid").read_text())

    def send(numbers):
        for number in numbers:
            reads.append(client.start_call("read_text_file", path="same.txt"))
            writes[f"{number}.out"] = client.start_call("write_file", path=f"{number}.out", content="x")

    reads, writes = [], {}
    send(range(100))
    client.wait(writes["0.out"])
    os.kill(first, signal.SIGKILL)
    send(range(100, 200))

    assert {client.wait(read).text for read in reads} == {"same"}
    done = {name for name, write in writes.items() if not client.wait(write).failed}
    in_a, in_b = ({file.name for file in folder.glob("*.out")} for folder in folders.values())
    assert not in_a & in_b and done <= in_a | in_b
    assert any(entry.get("tried") for entry in gateway.log())
