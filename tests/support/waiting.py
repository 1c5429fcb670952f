"""Waiting for something to happen, without guessing how long it takes."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failing test waits this long, so it can be generous to a busy machine.
PATIENCE = 20.0


def until(find: Callable[[], T | None], what: str, seconds: float = PATIENCE) -> T:
    deadline = time.monotonic() + seconds
    pause = 0.002
    while not (found := find()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return found
