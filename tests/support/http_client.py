"""The bare client over streamable HTTP, and single requests for tests of the HTTP layer itself."""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPResponse
from typing import Self
from urllib.parse import urlsplit

from support.client import Client, RequestId
from support.protocol import Json, routing_headers
from support.waiting import PATIENCE

CONTENT_HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}


@dataclass
class Response:
    status: int
    headers: HTTPMessage
    body: bytes


def fetch(verb: str, url: str, headers: dict[str, str], body: Json | None = None) -> Response:
    address = urlsplit(url)
    with contextlib.closing(HTTPConnection(address.netloc, timeout=PATIENCE)) as connection:
        connection.request(
            verb,
            url.partition(address.netloc)[2],
            None if body is None else json.dumps(body),
            {**CONTENT_HEADERS, **headers},
        )
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())


class HttpClient(Client):
    def __init__(self, url: str, headers: dict[str, str], era: str, capabilities: Json | None = None) -> None:
        super().__init__(era, capabilities)
        self.url = url
        self.headers = dict(headers)
        self.reading = threading.Event()
        self.reading.set()
        self._sockets: dict[str, socket.socket] = {}
        self._dropped: set[socket.socket] = set()

    def open(self) -> Self:
        super().open()
        if not self.modern:
            self.headers["MCP-Protocol-Version"] = self.hello["protocolVersion"]
            self._exchange("GET", None, {}, "notices", await_headers=True)
        return self

    def write(self, line: bytes, described: Json | None = None) -> None:
        message = described or {"method": "tools/call"}
        headers = routing_headers(message) if self.modern else {}
        is_request = "method" in message and "id" in message
        self._exchange("POST", line, headers, repr(message["id"]) if is_request else "other", not is_request)

    def cancel(self, id: RequestId) -> None:
        if self.modern:
            self.drop_stream(id)
        else:
            super().cancel(id)

    def drop_stream(self, id: RequestId) -> None:
        self._drop(self._sockets[repr(id)])

    def close(self) -> None:
        self.reading.set()
        for each in list(self._sockets.values()):
            self._drop(each)

    def _drop(self, stream: socket.socket) -> None:
        self._dropped.add(stream)
        with contextlib.suppress(OSError):
            stream.shutdown(socket.SHUT_RDWR)

    def _exchange(self, verb: str, body: bytes | None, headers: dict[str, str], key: str, await_headers: bool) -> None:
        address = urlsplit(self.url)
        connection = HTTPConnection(address.netloc)
        try:
            connection.connect()
        except OSError as error:
            self._trouble(f"cannot connect: {error}")
            return
        self._sockets[key] = connection.sock
        # A server may refuse a large body before it has all been sent; its answer is still there to read.
        with contextlib.suppress(ConnectionError):
            connection.request(verb, address.path, body, {**CONTENT_HEADERS, **self.headers, **headers})
        answered = threading.Event()
        threading.Thread(target=self._read, args=(connection, answered), daemon=True).start()
        if await_headers:
            assert answered.wait(PATIENCE), f"no HTTP response to {verb}"

    def _read(self, connection: HTTPConnection, answered: threading.Event) -> None:
        stream = connection.sock
        try:
            with connection.getresponse() as response:
                if session := response.getheader("Mcp-Session-Id"):
                    self.headers["Mcp-Session-Id"] = session
                answered.set()
                self._read_body(response)
        except (OSError, HTTPException) as error:
            if stream not in self._dropped:
                self._trouble(f"the connection broke: {error!r}")
        finally:
            answered.set()
            connection.close()

    def _read_body(self, response: HTTPResponse) -> None:
        if "text/event-stream" not in response.getheader("Content-Type", ""):
            body = response.read()
            if body.lstrip().startswith(b"{") and b'"jsonrpc"' in body:
                self._receive(body)
            elif response.status != 202:
                self._trouble(f"HTTP {response.status}: {body[:200]!r}")
            return
        data: list[bytes] = []
        for line in response:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line.strip():
                if any(data):
                    self._receive(b"\n".join(data))
                data = []
            self.reading.wait()
