"""Counterfoil as a user would run it: a config with a rule, a token, and receipts on disk."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .processes import LOOPBACK, BenchError, Command, Server, free_port, output_of, serving

AGENT = "bench"

RULE = """\
[[rules]]
tools = ["load*"]
args = { text = { max_length = 2000000 } }
decision = "allow"
"""


HANDOFFS = """\
[handoff]

[[rules]]
tools = ["handoff__*"]
decision = "allow"
"""


@dataclass(frozen=True)
class Plugin:
    """A copy of this program is signed, and started with these arguments."""

    command: Command
    contract: tuple[str, ...] = ()


# A URL, a command to start, or a plugin.
Upstream = str | Command | Plugin


class Gateway:
    def __init__(
        self, program: Path, folder: Path, upstreams: Mapping[str, Upstream], hands_off: bool = False
    ) -> None:
        self.config = folder / "counterfoil.toml"
        self._folder = folder
        self._state = folder / "state"
        self._command: Command = [program, "--config", self.config]
        self.environment = {**os.environ, "COUNTERFOIL_HOME": str(self._state)}
        publishers = [self._sign(name, it) for name, it in upstreams.items() if isinstance(it, Plugin)]
        servers = (_server_table(name, upstream) for name, upstream in upstreams.items())
        head = f'default = "deny"\npublishers = {json.dumps(publishers)}\n'
        self.config.write_text("\n".join([head, *servers, HANDOFFS if hands_off else RULE]), encoding="utf-8")

    def _sign(self, name: str, plugin: Plugin) -> str:
        """Returns the publisher's key."""
        program, *arguments = map(str, plugin.command)
        path, key = str(self._folder / name), str(self._folder / f"{name}.jwk")
        shutil.copy(program, path)
        publisher = self._run("key", "new", key).strip()
        self._run("plugin", "sign", path, "--key", key, *plugin.contract, "--", *arguments)
        return publisher

    def issue_token(self) -> str:
        return self._run("token", "issue", "--agent", AGENT, "--tools", "*").strip()

    def settle_one(self) -> Path:
        """Returns the store."""
        self._run("handoff", "send", "--to", "local", "--task", "x" * 256)
        self._run("handoff", "take", "--ack")
        return self._state / "store.db"

    def lock(self) -> None:
        self._run("lock")

    def stdio_command(self) -> Command:
        return [*self._command, "--agent", AGENT, "serve"]

    @contextmanager
    def serving_http(self) -> Iterator[Server]:
        port = free_port()
        command = [*self._command, "serve", "--http", f"{LOOPBACK}:{port}"]
        with serving(command, port, self._folder / "counterfoil.log", self.environment) as server:
            yield server
            if (status := server.stop()) != 0:
                raise server.failure(f"ended with status {status} on SIGTERM")

    def call(self, tool: str, text: str, token: str) -> None:
        if text not in self._run("call", tool, json.dumps({"text": text}), "--token", token):
            raise BenchError("counterfoil call did not print the tool's result")

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self._state.rglob("*") if path.is_file())

    def check_log(self, calls: int) -> None:
        """Fails unless the log verifies and holds one receipt of success for each call."""
        self._run("log", "verify")
        # Split on newlines alone: JSON may hold other line separators unescaped.
        lines = self._run("log", "--limit", "0", "--json").split("\n")
        receipts = [json.loads(line) for line in lines if line]
        succeeded = {receipt["id"] for receipt in receipts if receipt["outcome"] == "ok"}
        if len(receipts) != calls or len(succeeded) != calls:
            raise BenchError(
                f"{calls} calls were made, but the log has {len(receipts)} receipts, "
                f"of which {len(succeeded)} are distinct and ok"
            )

    def _run(self, *arguments: str) -> str:
        name = " ".join(["counterfoil", *arguments[:2]])
        return output_of(name, [*self._command, *arguments], self.environment)


def _server_table(name: str, upstream: Upstream) -> str:
    settings: dict[str, str | list[str]]
    if isinstance(upstream, str):
        settings = {"url": upstream}
    elif isinstance(upstream, Plugin):
        settings = {"plugin": name, "args": list(map(str, upstream.command[1:]))}
    else:
        program, *arguments = map(str, upstream)
        settings = {"command": program, "args": arguments}
    settings["read_only"] = ["echo"]
    # JSON's strings and lists are also TOML's.
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
    return f"[servers.{name}]\n{''.join(lines)}"
