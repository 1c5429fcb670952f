"""What one server process remembers, and the files through which it and its test talk."""

import fcntl
import itertools
import json
import os
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from support.protocol import MODERN, SUBSCRIPTION_KEY, Json
from support.scripted.script import Script

Write = Callable[[bytes], None]

# Nothing waits longer, so a process that escapes its test still ends.
LIFETIME = 90


def encode(**message: Any) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode()


@dataclass
class Session:
    """A stdio connection or an HTTP session."""

    announce: Write = lambda line: None
    initialized: bool = False
    capabilities: Json = field(default_factory=dict)
    log_level: str = "debug"
    subscriptions: set[str] = field(default_factory=set)
    cancelled: set[str] = field(default_factory=set)
    answers: dict[int, queue.Queue[Json]] = field(default_factory=dict)
    # Counted from zero, so that they collide with the ids that other parties choose.
    question_ids: "itertools.count[int]" = field(default_factory=itertools.count)


@dataclass
class Listener:
    id: int | str
    wanted: Json
    write: Write


class State:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.script = Script.load(folder)
        self.modern = self.script.era == MODERN
        self.instance = os.urandom(8).hex()
        self.counter = itertools.count(1)
        self.grown: set[str] = set()
        self.tasks: dict[str, Json] = {}
        self.sessions: list[Session] = []
        self.listeners: list[Listener] = []
        self.hold_lock(self.instance)

    def hold_lock(self, name: str) -> None:
        self.lock = os.open(self.folder / "instances" / name, os.O_CREAT | os.O_WRONLY)
        fcntl.flock(self.lock, fcntl.LOCK_EX)

    def record(self, topic: str, line: bytes) -> None:
        with open(self.folder / topic, "ab", buffering=0) as file:
            file.write(line.replace(b"\n", b" ") + b"\n")

    def note(self, topic: str, value: object) -> None:
        self.record(topic, json.dumps(value).encode())

    def is_open(self, gate: str) -> bool:
        return (self.folder / "gates" / gate).exists()

    def wait_until(self, happened: Callable[[], bool]) -> None:
        deadline = time.monotonic() + LIFETIME
        while not happened() and time.monotonic() < deadline:
            time.sleep(0.01)

    def announce_list_change(self, kind: str) -> None:
        method = f"notifications/{kind}/list_changed"
        for session in self.sessions:
            session.announce(encode(method=method))
        self.tell_listeners(lambda wanted: bool(wanted.get(f"{kind}ListChanged")), method, {})

    def announce_update(self, uri: str) -> None:
        method = "notifications/resources/updated"
        for session in self.sessions:
            if uri in session.subscriptions:
                session.announce(encode(method=method, params={"uri": uri}))
        self.tell_listeners(lambda wanted: uri in wanted.get("resourceSubscriptions", []), method, {"uri": uri})

    def tell_listeners(self, cares: Callable[[Json], bool], method: str, params: Json) -> None:
        for listener in list(self.listeners):
            if cares(listener.wanted):
                listener.write(encode(method=method, params={**params, "_meta": {SUBSCRIPTION_KEY: listener.id}}))
