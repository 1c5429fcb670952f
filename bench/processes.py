"""Runs commands and loopback servers, and ends whatever it started."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "127.0.0.1"
COMMAND_SECONDS = 120
START_SECONDS = 30
STOP_SECONDS = 15
ERROR_TAIL = 2000

Command = Sequence[str | Path]
Environment = Mapping[str, str] | None


class BenchError(Exception):
    """The run cannot give figures that can be trusted."""


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    log: Path

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/mcp"

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            raise self.failure(f"was still running {STOP_SECONDS} s after SIGTERM") from None

    def failure(self, what: str) -> BenchError:
        tail = self.log.read_text(errors="replace")[-ERROR_TAIL:]
        return BenchError(f"{self.log.stem} {what}\n{tail}".rstrip())


def output_of(name: str, command: Command, environment: Environment = None) -> str:
    with started(command, environment, subprocess.PIPE, subprocess.PIPE) as process:
        try:
            output, errors = process.communicate(timeout=COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            raise BenchError(f"{name} took over {COMMAND_SECONDS} s") from None
    if process.returncode != 0:
        tail = (output + errors).decode(errors="replace")[-ERROR_TAIL:]
        raise BenchError(f"{name} ended with status {process.returncode}\n{tail}".rstrip())
    return output.decode()


@contextmanager
def serving(command: Command, port: int, log: Path, environment: Environment = None) -> Iterator[Server]:
    with log.open("wb") as sink, started(command, environment, sink.fileno(), sink.fileno()) as process:
        server = Server(process, port, log)
        _wait_until_listening(server)
        yield server


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


@contextmanager
def started(
    command: Command, environment: Environment, stdout: int, stderr: int, stdin: int = subprocess.DEVNULL
) -> Iterator[subprocess.Popen[bytes]]:
    # In a process group of its own, so that its children end with it.
    with subprocess.Popen(
        command,
        env=environment,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _wait_until_listening(server: Server) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        if server.process.poll() is not None:
            raise server.failure(f"ended with status {server.process.returncode} before it listened")
        with suppress(OSError), socket.create_connection((LOOPBACK, server.port), timeout=1):
            return
        time.sleep(0.01)
    raise server.failure(f"did not listen within {START_SECONDS} s")
