"""What a test can choose about a scripted server."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

from support.protocol import LEGACY, Json


@dataclass
class Script:
    era: str = LEGACY
    # "http" streams its replies, "http-json" sends them whole, and "sse" is the transport of 2024-11-05.
    transport: Literal["stdio", "http", "http-json", "sse"] = "stdio"
    # Replaces the stock tools. A tool with no behaviour of its own answers "SERVER:TOOL".
    tools: list[str] | None = None
    # Listed after the others, exactly as given.
    definitions: list[Json] = field(default_factory=list)
    tools_only: bool = False
    paging: Literal["none", "one-by-one", "empty-cursor", "same-cursor", "fresh-cursors"] = "none"
    on_unknown_method: Literal["refuse", "ignore", "exit"] = "refuse"
    # Methods that it offers, but then fails or never answers.
    fails: list[str] = field(default_factory=list)
    ignores: list[str] = field(default_factory=list)
    # Stops reading its input once a tool has been called, until the gate "hearing" is opened.
    goes_deaf: bool = False
    # Streamable HTTP in the handshake era may do without sessions and the GET stream.
    sessionless: bool = False
    # Answers nothing until the gate of this name is opened.
    waits_for: str | None = None
    # Writes this to stderr and exits, unless the gate "repaired" is open.
    dies_saying: str | None = None
    # Written before every message, as Latin-1 so that it can hold any bytes.
    noise: str = ""
    line_end: str = "\n"
    dribbles: bool = False
    descendant: Literal["none", "child", "daemon"] = "none"
    ignores_shutdown: bool = False

    def save(self, folder: Path) -> None:
        (folder / "script.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / "script.json").read_text()))
