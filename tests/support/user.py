"""A new user: a home folder with clients' files in it, and no Counterfoil config yet."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

from support.gateway import Gateway
from support.installed import TESTS
from support.protocol import LEGACY, Json
from support.scripted.script import Script
from support.stdio_client import StdioClient
from support.upstream import Upstream

# Each client's file under the home folder, and the key of its servers, by its name as an agent.
CLIENTS = {
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "claude-code": (".claude.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".config/Code/User/mcp.json", "servers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "windsurf": (".codeium/windsurf/mcp_config.json", "mcpServers"),
    "zed": (".config/zed/settings.json", "context_servers"),
}


class User:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.home = gateway.folder / "home"
        self.config_file = self.home / ".config" / "counterfoil" / "counterfoil.toml"
        self._processes: list[subprocess.Popen[bytes]] = []
        del gateway.env["COUNTERFOIL_CONFIG"]

    @property
    def config(self) -> Json:
        return tomllib.loads(self.config_file.read_text(encoding="utf-8-sig"))

    def file(self, client: str) -> Path:
        return self.home / CLIENTS[client][0]

    def write(self, client: str, content: str | bytes) -> Path:
        file = self.file(client)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def give(self, client: str, servers: Json, **settings: object) -> Path:
        return self.write(client, json.dumps({CLIENTS[client][1]: servers, **settings}, indent=2) + "\n")

    def entries(self, client: str) -> Json:
        text = self.file(client).read_text()
        entries: Json = (tomllib.loads(text) if client == "codex" else json.loads(text))[CLIENTS[client][1]]
        return entries

    def scripted(self, name: str = "one", script: Script | None = None) -> Json:
        """A client's entry for a server that Counterfoil has no profile of."""
        upstream = Upstream(self.gateway.folder / "servers" / name, script or Script(tools=["echo", "other"]))
        return {"command": sys.executable, "args": [str(TESTS / "support" / "scripted"), str(upstream.folder)]}

    def init(self, *options: str | Path, status: int = 0) -> str:
        done = self.gateway.run("init", "--yes", *options, status=status)
        return done.stdout + done.stderr

    def tools(self, agent: str) -> set[str]:
        return {tool["name"] for tool in self.gateway.records("--agent", agent, "tools")}

    def launch(self, entry: Json, **variables: str) -> StdioClient:
        """Starts an entry as a desktop client would: from the root folder, and with next to no environment."""
        env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", **entry.get("env", {}), **variables}
        command = [entry["command"], *entry["args"]]
        self._processes.append(
            subprocess.Popen(command, env=env, cwd="/", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        return StdioClient(self._processes[-1], LEGACY).open()

    def snapshot(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in self.home.rglob("*") if path.is_file()}

    def close(self) -> None:
        for process in self._processes:
            assert process.stdin
            process.stdin.close()
            process.wait(10)
