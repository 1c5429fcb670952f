"""Signed plugins for a gateway under test."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from support.gateway import Gateway
from support.protocol import Json
from support.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"
DECLARED = ("--capability", "echo", "--capability", "hold", "--capability", "misbehave")


def trust_publisher(gateway: Gateway) -> Path:
    """Returns the publisher's key file."""
    key = gateway.folder / "publisher.jwk"
    if not key.exists():
        gateway.configure(publishers=[gateway.line("key", "new", key)])
    return key


def install(gateway: Gateway, name: str, source: Path, *options: str, **settings: Any) -> Path:
    path = gateway.folder / "plugins" / name
    path.parent.mkdir(exist_ok=True)
    shutil.copy(source, path)
    gateway.run("plugin", "sign", path, "--key", trust_publisher(gateway), *options)
    gateway.set_server(name, plugin=f"plugins/{name}", **settings)
    return path


class Unruly:
    def __init__(self, gateway: Gateway, *contract: str, name: str = "p", habit: str = "none", **settings: Any) -> None:
        self.gateway, self.options, self.folder = gateway, (*DECLARED, *contract), gateway.folder / f"{name}-own"
        self.folder.mkdir()
        self.args = [str(EXAMPLES), str(self.folder), habit]
        sandbox = {"read": [str(EXAMPLES), sys.prefix], "write": [str(self.folder)]}
        source = Path(__file__).with_name("unruly_plugin.py")
        self.path = install(gateway, name, source, *self.options, **{"args": self.args, "sandbox": sandbox, **settings})

    def events(self, kind: str) -> list[Json]:
        file = self.folder / "events"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def wait_for(self, kind: str, count: int = 1) -> list[Json]:
        return until(lambda: found if len(found := self.events(kind)) >= count else None, f"{count} of {kind}")

    def open_gate(self) -> None:
        (self.folder / "gate").touch()

    def edit(self) -> None:
        self.path.write_text(self.path.read_text().replace('VERSION = "first"', 'VERSION = "second"'))

    def sign(self) -> None:
        self.gateway.run("plugin", "sign", self.path, "--key", trust_publisher(self.gateway), *self.options)

    def processes(self) -> set[int]:
        """Its own and its keepers'."""
        found = set()
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if bytes(self.folder) in file.read_bytes():
                    found.add(int(file.parent.name))
            except OSError:
                continue
        return found

    def wait_until_gone(self, processes: set[int] | None = None) -> None:
        until(lambda: not self.processes() & (processes or self.processes()), "the end of its processes")
