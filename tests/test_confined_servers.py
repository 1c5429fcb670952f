"""The six reference servers, from the commands that their own manuals give, each in its sandbox."""

import json
import subprocess

import pytest

from support.installed import BINARY
from support.packages import UVX, Site, machine_settings

# An install from cold takes as long as the registry does.
INSTALL_SECONDS = 280
pytestmark = pytest.mark.timeout(INSTALL_SECONDS + 20)


def npx(name, *args):
    return {"command": "npx", "args": ["-y", f"@modelcontextprotocol/server-{name}@2026.8.31", *args]}


def uvx(package, *args):
    return {"command": UVX, "args": [package, *args]}


@pytest.fixture
def start(gateway):
    def start(name, server, **settings):
        gateway.set_server(name, **server, **settings)
        # Only the install gets these, so what follows runs with no registry and no cache.
        environment = gateway.env | machine_settings()
        locked = subprocess.run(
            [BINARY, "lock"], env=environment, capture_output=True, text=True, timeout=INSTALL_SECONDS
        )
        assert locked.returncode == 0, locked.stderr
        return gateway.connect()

    return start


@pytest.fixture
def granted(gateway):
    folder = gateway.folder / "granted"
    folder.mkdir()
    return folder


def test_filesystem_started_on_the_root_reaches_only_its_grant(gateway, start, granted):
    private = gateway.folder / "home" / "private.txt"
    private.write_text("confidential")
    (granted / "plan.txt").write_text("ship on Friday")
    (granted / "link").symlink_to(private)
    client = start("files", npx("filesystem", "/"), sandbox={"write": [granted]})

    assert client.call("files__read_text_file", path=str(granted / "plan.txt")).text == "ship on Friday"
    # A file that exists: for a new one, this server lists every folder from its root down.
    assert not client.call("files__write_file", path=str(granted / "plan.txt"), content="written").failed
    assert (granted / "plan.txt").read_text() == "written"

    lock = gateway.config_file.with_suffix(".lock")
    for path in (private, granted / "link", gateway.config_file, lock, gateway.state / "key.jwk"):
        assert path.exists()
        complaint = client.call("files__read_text_file", path=str(path)).complaint
        assert "EACCES" in complaint or "ENOENT" in complaint or "does not exist" in complaint

    (code,) = gateway.state.rglob("server-filesystem/dist/index.js")
    assert client.call("files__read_text_file", path=str(code)).text == code.read_text()
    for path in (code, code.with_name("added.js")):
        assert client.call("files__write_file", path=str(path), content="changed").failed


def test_memory_remembers_across_starts(gateway, start, granted):
    file = granted / "memory.jsonl"
    client = start("memory", npx("memory"), env={"MEMORY_FILE_PATH": file}, sandbox={"write": [granted]})
    entity = {"name": "launch", "entityType": "event", "observations": ["on Friday"]}

    assert not client.call("memory__create_entities", entities=[entity]).failed

    assert "on Friday" in file.read_text()
    assert "on Friday" in gateway.call("memory__read_graph", {}).stdout


def test_everything_works_and_sees_none_of_the_gateways_environment(gateway, start):
    gateway.env["GATEWAY_ONLY"] = "private"
    client = start("all", npx("everything"), env={"GREETING": "hello"})

    assert "is 5" in client.call("all__get-sum", a=2, b=3).text
    environment = json.loads(client.call("all__get-env").text)
    assert environment["GREETING"] == "hello" and "GATEWAY_ONLY" not in environment
    assert environment["HOME"] != gateway.env["HOME"]
    # It reads this from a file in its package.
    document = client.request("resources/read", {"uri": "demo://resource/static/document/features.md"})
    assert "Features" in document.result["contents"][0]["text"]


def test_git_commits_in_its_grant_only(gateway, start, granted):
    closed = gateway.folder / "closed"
    for repository in (granted, closed):
        subprocess.run(["git", "init", repository], env=gateway.env, check=True, capture_output=True)
    (granted / "plan.txt").write_text("ship on Friday")
    client = start("git", uvx("mcp-server-git@2026.10.19"), sandbox={"write": [granted]})

    assert not client.call("git__git_add", repo_path=str(granted), files=["plan.txt"]).failed
    assert not client.call("git__git_commit", repo_path=str(granted), message="Add the plan").failed

    assert "Add the plan" in client.call("git__git_log", repo_path=str(granted)).text
    assert client.call("git__git_status", repo_path=str(closed)).failed


def test_time_converts(start):
    client = start("time", uvx("mcp-server-time@2026.10.19"))
    answer = client.call("time__convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    assert "T21:00:00+09:00" in json.loads(answer.text)["target"]["datetime"]


def test_fetch_reaches_the_host_that_it_was_granted_only(request, start):
    granted, other = Site(), Site()
    for site in (granted, other):
        request.addfinalizer(site.close)
        site.pages["/"] = ("text/html", b"<html><body><article><p>Ship on <b>Friday</b>.</p></article></body></html>")
    client = start(
        "web", uvx("mcp-server-fetch@2026.10.24", "--allow-private-ips"), sandbox={"network": [granted.address]}
    )

    page = client.call("web__fetch", url=f"http://{granted.address}/").text
    assert "Friday" in page and "<p>" not in page
    assert client.call("web__fetch", url=f"http://{other.address}/").failed
    assert not other.requests
