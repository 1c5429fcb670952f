"""What the cycles of handoffs are measured on: a store with a long past, and Redis."""

import shutil
import sqlite3
from contextlib import AbstractContextManager, closing
from pathlib import Path

from .processes import LOOPBACK, BenchError, Server, free_port, serving

SETTLED = 1_000_000

# Real ones would take minutes, and fill the log with entries that a handoff never reads.
COPY = """
WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)
INSERT INTO capsules
SELECT n - 1 - ?, randomblob(32), chain, sender, recipient, sent, settled, answered, ending,
       carried, delivery, signed, whole
FROM (SELECT * FROM capsules LIMIT 1), copies
"""


def multiply_settled(store: Path) -> None:
    """Copies the store's one settled capsule, under random ids."""
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA cache_size = -100000")
        with database:
            database.execute(COPY, (SETTLED, SETTLED))


def redis(folder: Path) -> AbstractContextManager[Server]:
    program, port = shutil.which("redis-server"), free_port()
    if program is None:
        raise BenchError("run `sudo apt install redis-server`, or leave redis out of --paths")
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    place = ["--bind", LOOPBACK, "--port", str(port), "--dir", str(folder)]
    return serving([program, *place, *durable], port, folder / "redis.log")
