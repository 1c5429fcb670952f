"""Warm starts: from starting a process to the answer to its first request."""

import json
import os
import select
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .gateway import Gateway
from .loads import HANDSHAKE, Route
from .processes import START_SECONDS, STOP_SECONDS, BenchError, Command, Environment, output_of, started
from .results import Sample

PACKAGE = "@modelcontextprotocol/server-filesystem@2026.8.31"
STARTS = 9
# The gateway caches no digest of a file that is only moments old.
SETTLING_SECONDS = 3
TEXT = "ship on Friday"

CONFIG = """\
[servers.files]
command = {command}
args = {args}
prefix = ""
read_only = ["read_*"]
{protection}

[[rules]]
tools = ["read_text_file"]
decision = "allow"
"""


def measure_starts(route: Route, counterfoil: Path, folder: Path) -> Sample:
    file = folder / "notes" / "plan.txt"
    file.parent.mkdir()
    file.write_text(TEXT)
    command: Command = ["npx", "-y", PACKAGE, file.parent]
    environment = {**os.environ, "COUNTERFOIL_HOME": str(folder / "state")}
    if route in (Route.DIRECT, Route.UNPROTECTED):
        output_of("npm install", ["npm", "install", "--ignore-scripts", "--prefix", folder, PACKAGE])
        command = ["node", folder / "node_modules" / ".bin" / "mcp-server-filesystem", file.parent]
    if route.path == "counterfoil":
        protection = "pin = false\nsandbox = false"
        if route is Route.GATEWAY:
            protection = f"sandbox.read = [{json.dumps(str(file.parent))}]"
        program, *arguments = map(str, command)
        config = folder / "counterfoil.toml"
        config.write_text(
            CONFIG.format(command=json.dumps(program), args=json.dumps(arguments), protection=protection)
        )
        output_of("counterfoil lock", [counterfoil, "--config", config, "lock"], environment)
        command = [counterfoil, "--config", config, "serve"]
        time.sleep(SETTLING_SECONDS)

    call = {"name": "read_text_file", "arguments": {"path": str(file)}}
    return _median_start(command, environment, "tools/call", call, lambda answer: TEXT in answer)


def measure_first_list(gateway: Gateway, tools: int) -> Sample:
    def is_whole(answer: str) -> bool:
        return len(json.loads(answer)["result"]["tools"]) == tools

    gateway.lock()
    return _median_start(gateway.stdio_command(), gateway.environment, "tools/list", {}, is_whole)


def _median_start(
    command: Command, environment: Environment, method: str, params: object, is_right: Callable[[str], bool]
) -> Sample:
    hello = {
        "protocolVersion": HANDSHAKE,
        "capabilities": {},
        "clientInfo": {"name": "bench", "version": "0"},
    }

    def timed_start() -> float:
        began = time.perf_counter()
        with started(command, environment, subprocess.PIPE, subprocess.DEVNULL, subprocess.PIPE) as process:
            _exchange(process, id=1, method="initialize", params=hello)
            _exchange(process, method="notifications/initialized")
            answer = _exchange(process, id=2, method=method, params=params)
            seconds = time.perf_counter() - began
            process.communicate(timeout=STOP_SECONDS)
        if not is_right(answer):
            raise BenchError(f"the answer to {method} is wrong: {answer[:300]}")
        return seconds

    # The first start warms the caches.
    _, *seconds = [timed_start() for _ in range(1 + STARTS)]
    return {"p50_us": statistics.median(seconds) * 1e6}


def _exchange(process: subprocess.Popen[bytes], **message: Any) -> str:
    """Sends a message, and returns the reply if it has an id."""
    assert process.stdin and process.stdout
    process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    process.stdin.flush()
    received, deadline = b"", time.monotonic() + START_SECONDS
    while "id" in message:
        is_ready = select.select([process.stdout], [], [], max(0, deadline - time.monotonic()))[0]
        if not is_ready or not (more := os.read(process.stdout.fileno(), 65536)):
            raise BenchError(f"no answer came to {message['method']}")
        *lines, received = (received + more).split(b"\n")
        for line in lines:
            if json.loads(line).get("id") == message["id"]:
                return line.decode()
    return ""
