"""Handoffs, as their users reach them."""

import hashlib
import json
from typing import Any

from support.gateway import Gateway
from support.protocol import Json


class Agent:
    """One agent at the command line."""

    def __init__(self, gateway: Gateway, name: str, *options: str) -> None:
        self.gateway, self.options = gateway, ("--agent", name, *options)

    def do(self, *arguments: Any) -> list[Json]:
        return self.gateway.records("handoff", *map(str, arguments), *self.options)

    def fails(self, status: int, *arguments: Any) -> str:
        return self.gateway.run("handoff", *map(str, arguments), *self.options, status=status).stderr

    def send(self, to: str, task: str, *options: Any) -> str:
        return str(self.do("send", "--to", to, "--task", task, *options)[0]["id"])

    def take(self, *options: Any) -> Json:
        (taken,) = self.do("take", *options)
        return taken

    def inbox(self, *options: str) -> list[str]:
        return [capsule["id"] for capsule in self.do("list", *options)]


def digest(content: str | bytes) -> str:
    return "sha256:" + hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def answer_in(result: Json) -> Json:
    assert not result.get("isError"), result
    return dict(json.loads(result["content"][-1]["text"]))
