"""The program under test, with a config, a state folder and a HOME of its own."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import processes
from support.client import Client
from support.config_text import config_text
from support.http_client import HttpClient, fetch
from support.installed import BINARY, HOST
from support.protocol import LEGACY, Json
from support.scripted.script import Script
from support.stdio_client import StdioClient
from support.upstream import Upstream
from support.waiting import PATIENCE, until

ALLOW_ALL: Json = {"decision": "allow"}
EVERYTHING = ("--tools", "*", "--resources", "*", "--prompts", "*")

FAILED, BAD_USAGE, REFUSED, WAITING = 1, 2, 3, 4


@dataclass
class Serving:
    """One `serve` process."""

    process: subprocess.Popen[bytes]
    stderr_file: Path

    @property
    def stderr(self) -> str:
        return self.stderr_file.read_text(errors="replace")

    @property
    def url(self) -> str:
        def announced() -> re.Match[str] | None:
            assert self.process.poll() is None, f"the gateway ended: {self.stderr}"
            return re.search(r"http://127\.0\.0\.1:\d+/mcp", self.stderr)

        return until(announced, "the gateway's URL")[0]

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])

    def stop(self) -> None:
        processes.stop(self.process)

    def kill(self) -> None:
        processes.kill(self.process)


class Gateway:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state = folder / "state"
        self.config_file = folder / "counterfoil.toml"
        self.config: Json = {"servers": {}, "rules": [ALLOW_ALL]}
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "COUNTERFOIL_HOME": str(self.state),
            "COUNTERFOIL_CONFIG": str(self.config_file),
        }
        # Whether servers are those of a program that embeds the gateway.
        self.is_embedded = False
        self.servings: list[Serving] = []
        self._http: Serving | None = None
        self._clients: list[Client] = []
        self._upstreams: list[Upstream] = []
        (folder / "home").mkdir(parents=True)
        self.configure()

    def configure(self, **settings: Any) -> None:
        """Sets top-level keys, and saves the config by renaming, as most editors do."""
        self.config.update(settings)
        draft = self.config_file.with_suffix(".draft")
        draft.write_text(config_text(self.config))
        draft.replace(self.config_file)

    def set_server(self, name: str, **settings: Any) -> None:
        self.config["servers"].setdefault(name, {}).update(settings)
        self.configure()

    def add_scripted(self, name: str = "one", script: Script | None = None, **settings: Any) -> Upstream:
        upstream = Upstream(self.folder / "servers" / name, script or Script())
        self._upstreams.append(upstream)
        self.set_server(name, **{**upstream.settings(), **settings})
        return upstream

    def run(self, *arguments: str | Path, status: int | None = 0) -> subprocess.CompletedProcess[str]:
        """Runs a command, and checks its exit status unless that is None."""
        done = subprocess.run(
            [BINARY, *arguments],
            env=self.env,
            cwd=self.folder / "home",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE,
        )
        assert status in (None, done.returncode), (
            f"{str(arguments)[:300]} exited {done.returncode}, not {status}: {done.stdout[:1000]}{done.stderr[:2000]}"
        )
        return done

    def call(
        self, tool: str, arguments: Json, *options: str | Path, status: int = 0
    ) -> subprocess.CompletedProcess[str]:
        return self.run("call", tool, json.dumps(arguments), *options, status=status)

    def line(self, *arguments: str | Path) -> str:
        """What a command that makes one thing prints."""
        (line,) = self.run(*arguments).stdout.splitlines()
        return line

    def delegate(self, token: str, agent: str, *options: str | Path) -> str:
        return self.line("token", "delegate", "--token", token, "--agent", agent, *options)

    def api(self, verb: str, route: str, token: str, body: Any = None) -> tuple[int, Any]:
        response = fetch(verb, self.url.replace("/mcp", f"/v1/{route}"), {"Authorization": f"Bearer {token}"}, body)
        return response.status, json.loads(response.body)

    def waiting(self) -> Json:
        """The one call that waits for approval."""
        (pending,) = until(lambda: self.records("approvals"), "a call that waits for approval")
        return pending

    def records(self, *arguments: str) -> list[Json]:
        return [json.loads(line) for line in self.run("--json", *arguments).stdout.split("\n") if line]

    def log(self) -> list[Json]:
        return self.records("log", "--limit", "0")

    def logged(self, count: int) -> list[Json]:
        """The log, once it has this many entries; for calls whose end the client is not told of."""
        return until(lambda: log if len(log := self.log()) >= count else None, f"{count} receipts")

    def token(self, agent: str = "tester", scope: tuple[str, ...] = EVERYTHING) -> str:
        return self.run("token", "issue", "--agent", agent, *scope).stdout.strip()

    def spawn(self, *arguments: str | Path) -> Serving:
        stderr_file = self.folder / f"stderr-{len(self.servings)}"
        embedded = (HOST, "http", "127.0.0.1:0") if "--http" in arguments else (HOST, "stdio")
        with stderr_file.open("wb") as stderr:
            process = subprocess.Popen(
                embedded if self.is_embedded else (BINARY, *arguments),
                env=self.env,
                cwd=self.folder / "home",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        self.servings.append(Serving(process, stderr_file))
        return self.servings[-1]

    def serve_http(self, *options: str) -> Serving:
        self._http = self.spawn("serve", "--http", "127.0.0.1:0", *options)
        return self._http

    @property
    def url(self) -> str:
        """The MCP endpoint of the HTTP gateway, which is started if none is running."""
        if self._http is None or self._http.process.poll() is not None:
            return self.serve_http().url
        return self._http.url

    def stdio_client(
        self, era: str = LEGACY, agent: str = "tester", capabilities: Json | None = None, options: tuple[str, ...] = ()
    ) -> StdioClient:
        client = StdioClient(self.spawn("--agent", agent, "serve", *options).process, era, capabilities)
        self._clients.append(client)
        return client

    def http_client(
        self, era: str = LEGACY, agent: str = "tester", capabilities: Json | None = None, token: str | None = None
    ) -> HttpClient:
        headers = {"Authorization": f"Bearer {token or self.token(agent)}"}
        client = HttpClient(self.url, headers, era, capabilities)
        self._clients.append(client)
        return client

    def connect(
        self, transport: str = "stdio", era: str = LEGACY, agent: str = "tester", capabilities: Json | None = None
    ) -> StdioClient | HttpClient:
        """A client that has said hello. Each stdio client has its own gateway; HTTP clients share one."""
        make = self.stdio_client if transport == "stdio" else self.http_client
        return make(era, agent, capabilities).open()

    def stop(self) -> None:
        for client in self._clients:
            client.close()
        for serving in self.servings:
            serving.stop()

    def close(self) -> None:
        self.stop()
        for upstream in self._upstreams:
            upstream.stop()
        for serving in self.servings:
            print(f"{serving.stderr_file.name}:\n{serving.stderr[-3000:]}")
            assert "panicked at" not in serving.stderr
