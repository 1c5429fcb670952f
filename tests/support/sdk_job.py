"""Steps for an official SDK client to perform, described alike for Python and TypeScript."""

from dataclasses import dataclass, field
from typing import Literal

from support.protocol import Json


@dataclass
class Step:
    kind: Literal["tool", "resource", "prompt"]
    name: str
    arguments: Json = field(default_factory=dict)


@dataclass
class Job:
    """The client connects to `url` if there is one, and otherwise starts `command`."""

    era: str
    steps: list[Step]
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Report:
    version: str
    tools: list[str]
    results: list[Json]
    progress: int
