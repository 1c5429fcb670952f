"""The bare client over a child process's standard streams."""

import contextlib
import subprocess
import threading

from support.client import Client
from support.protocol import Json


class StdioClient(Client):
    def __init__(self, process: subprocess.Popen[bytes], era: str, capabilities: Json | None = None) -> None:
        super().__init__(era, capabilities)
        assert process.stdin and process.stdout
        self._stdin, self._stdout = process.stdin, process.stdout
        self._writing = threading.Lock()
        self.reading = threading.Event()
        self.reading.set()
        threading.Thread(target=self._read, daemon=True).start()

    def write(self, line: bytes, described: Json | None = None) -> None:
        try:
            with self._writing:
                self._stdin.write(line + b"\n")
                self._stdin.flush()
        except (BrokenPipeError, ValueError):
            self._trouble("the gateway's input is closed")

    def close(self) -> None:
        self.reading.set()
        with contextlib.suppress(BrokenPipeError):
            self._stdin.close()

    def _read(self) -> None:
        with self._stdout:
            for line in self._stdout:
                self._receive(line)
                self.reading.wait()
        self._trouble("the gateway's output ended")
