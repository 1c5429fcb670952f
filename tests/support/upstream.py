"""A test's handle on a scripted server: how to configure it, and what it saw."""

import fcntl
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from support import processes
from support.installed import TESTS
from support.message import Message
from support.protocol import Json
from support.scripted.script import Script
from support.waiting import until


class Upstream:
    def __init__(self, folder: Path, script: Script) -> None:
        self.folder = folder
        self.script = script
        self.port = 0
        self._process: subprocess.Popen[bytes] | None = None
        for part in ("gates", "instances"):
            (folder / part).mkdir(parents=True)
        script.save(folder)
        if script.transport != "stdio":
            self.start()

    @property
    def command(self) -> list[str]:
        return [sys.executable, str(TESTS / "support" / "scripted"), str(self.folder)]

    def settings(self) -> Json:
        """The server's table in the gateway's config."""
        if self.script.transport != "stdio":
            return {"url": f"http://127.0.0.1:{self.port}/{'sse' if self.script.transport == 'sse' else 'mcp'}"}
        program, *args = self.command
        return {"command": program, "args": args, "sandbox": {"read": [TESTS], "write": [self.folder]}}

    def start(self) -> None:
        """Starts an HTTP server, on the port it had before if it had one."""
        self._process = subprocess.Popen(
            [*self.command, str(self.port)], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
        assert self._process.stdout
        with self._process.stdout as announcement:
            self.port = int(announcement.readline())

    def stop(self) -> None:
        if self._process:
            processes.kill(self._process)

    def open_gate(self, name: str = "gate") -> None:
        (self.folder / "gates" / name).touch()

    def close_gate(self, name: str) -> None:
        (self.folder / "gates" / name).unlink()

    def seen(self, method: str | None = None) -> list[Message]:
        messages = map(Message, self._lines("seen"))
        return [message for message in messages if method in (None, message.get("method"))]

    def calls(self, tool: str | None = None) -> list[Message]:
        return [call for call in self.seen("tools/call") if tool in (None, call.params["name"])]

    def await_calls(self, tool: str, count: int = 1) -> None:
        until(lambda: len(self.calls(tool)) >= count, f"{count} calls of {tool} at the server")

    def notes(self, topic: str) -> list[Any]:
        return [json.loads(line) for line in self._lines(topic)]

    def starts(self) -> int:
        return len(list((self.folder / "instances").iterdir()))

    def running(self) -> set[str]:
        """The server's processes and their descendants that are alive: each holds a lock until it ends."""
        return {file.name for file in (self.folder / "instances").iterdir() if _is_locked(file)}

    def _lines(self, name: str) -> list[bytes]:
        file = self.folder / name
        return file.read_bytes().split(b"\n")[:-1] if file.exists() else []


def _is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
