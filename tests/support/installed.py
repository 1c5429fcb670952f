"""Where the binary under test is, and what `scripts/test --setup` installed."""

import os
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
TARGET = TESTS.parent / "target"
BINARY = Path(os.environ.get("COUNTERFOIL_BIN", TARGET / "debug" / "counterfoil")).resolve()

# A program that embeds the gateway.
HOST = TARGET / "debug" / "examples" / "host"

TOOLS = TARGET / "test-tools"
VENV_BIN = TOOLS / "venv" / "bin"
NODE = TOOLS / "bin" / "node"
NODE_BIN = TOOLS / "node" / "node_modules" / ".bin"
CONFORMANCE_FIXTURE = TOOLS / "fixture"
