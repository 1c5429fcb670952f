"""How soon a plugin that has stopped is noticed."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

from .gateway import Gateway, Plugin
from .processes import BenchError, started
from .results import Sample

GRACE = 0.3
HANGS = 5
CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "load__echo", "arguments": {"text": "x"}},
}


def measure_hangs(counterfoil: Path, mcpload: Path, folder: Path) -> Sample:
    # Heartbeats come so often that the last is no head start.
    plugin = Plugin([mcpload, "plugin"], ("--heartbeat", "2ms", "--grace", f"{GRACE}s", "--kill-at-once"))
    gateway, delays = Gateway(counterfoil, folder, {"load": plugin}), []
    pipe = subprocess.PIPE
    with started(gateway.stdio_command(), gateway.environment, pipe, subprocess.DEVNULL, pipe) as process:

        def call() -> bytes:
            assert process.stdin and process.stdout
            process.stdin.write(json.dumps(CALL).encode() + b"\n")
            process.stdin.flush()
            return process.stdout.readline()

        for _ in range(HANGS):
            call()
            os.kill(_last_descendant(process.pid), signal.SIGSTOP)
            stopped = time.perf_counter()
            if b"silence" not in call():
                raise BenchError("the hang was not reported as silence")
            delays.append((time.perf_counter() - stopped - GRACE) * 1e6)
    return {"p50_us": sorted(delays)[HANGS // 2], "p99_us": max(delays)}


def _last_descendant(pid: int) -> int:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return _last_descendant(int(children[-1])) if children else pid
