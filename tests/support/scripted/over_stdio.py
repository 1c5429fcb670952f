"""The scripted server as a child process."""

import json
import os
import signal
import sys
import threading
import time

from support.scripted.exchange import Exchange
from support.scripted.server import Server
from support.scripted.state import LIFETIME, Session, State

LONGEST_DRIBBLE = 400


def serve_stdio(server: Server) -> None:
    state, script = server.state, server.state.script
    if script.dies_saying and not state.is_open("repaired"):
        sys.exit(script.dies_saying)
    if script.descendant != "none":
        leave_descendant(state)
    if script.ignores_shutdown:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    writing = threading.Lock()

    def write(line: bytes) -> None:
        data = script.noise.encode("latin-1") + line + script.line_end.encode()
        dribbling = script.dribbles and len(data) < LONGEST_DRIBBLE
        with writing:
            for piece in [bytes([byte]) for byte in data] if dribbling else [data]:
                sys.stdout.buffer.write(piece)
                sys.stdout.buffer.flush()
                if dribbling:
                    time.sleep(0.0005)

    session = Session(announce=write)
    for line in sys.stdin.buffer:
        if not line.endswith(b"\n"):
            break
        state.record("seen", line[:-1])
        message = json.loads(line)
        if "method" in message and "id" in message:
            call = Exchange(state, session, message, write, write)
            threading.Thread(target=server.answer, args=(call,), daemon=True).start()
        else:
            server.absorb(message, session)
        if script.goes_deaf and message.get("method") == "tools/call":
            state.wait_until(lambda: state.is_open("hearing"))
    if script.ignores_shutdown:
        time.sleep(LIFETIME)
    os._exit(0)


def leave_descendant(state: State) -> None:
    """Forks a process that ignores SIGTERM. A daemon also leaves the process group and loses its parent."""
    if os.fork():
        return
    if state.script.descendant == "daemon":
        os.setsid()
        if os.fork():
            os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.close(state.lock)
    state.hold_lock(f"descendant-of-{state.instance}")
    time.sleep(LIFETIME)
    os._exit(0)
