"""A remote A2A agent for a gateway under test."""

import json
import subprocess
import sys
from pathlib import Path

from support import processes
from support.protocol import Json


class RemoteAgent:
    def __init__(self, folder: Path, streams: bool) -> None:
        self.folder = folder
        folder.mkdir()
        command = [sys.executable, "-P", str(Path(__file__).with_name("sdk_agent.py")), str(folder)]
        self._process = subprocess.Popen([*command, "streams" if streams else "polls"], stdout=subprocess.PIPE)
        assert self._process.stdout
        with self._process.stdout as announcement:
            self.url = f"http://127.0.0.1:{int(announcement.readline())}/rpc"

    def seen(self, key: str = "text") -> list[Json]:
        file = self.folder / "seen"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [event for event in map(json.loads, lines) if key in event]

    def open_gate(self) -> None:
        (self.folder / "gate").touch()

    def stop(self) -> None:
        processes.kill(self._process)
