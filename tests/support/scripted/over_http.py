"""The scripted server on a loopback port: streamable HTTP in either era, or the older HTTP+SSE."""

import contextlib
import json
import os
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, ClassVar

from support.protocol import HEADER_MISMATCH, INVALID_REQUEST, MODERN, VERSION_KEY, Json, routing_headers
from support.scripted.exchange import Exchange
from support.scripted.server import Server
from support.scripted.state import Session, encode


def serve_http(server: Server, port: int) -> None:
    handler = OldSse if server.state.script.transport == "sse" else Streamable
    handler.mcp = server
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as listener:
        print(listener.server_address[1], flush=True)
        listener.serve_forever()


class Endpoint(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    mcp: ClassVar[Server]
    sessions: ClassVar[dict[str, Session]] = {}

    def log_message(self, format: str, *args: Any) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.mcp.state.note("http", {"verb": self.command, "path": self.path, "headers": headers})

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def read_message(self) -> Json:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.mcp.state.record("seen", body)
        return dict(json.loads(body))

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def respond(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.begin(status, {"Content-Type": "application/json", "Content-Length": str(len(body)), **(headers or {})})
        self.wfile.write(body)

    def begin_events(self, headers: dict[str, str] | None = None) -> None:
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked", **(headers or {})})

    def send_chunk(self, data: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def send_event(self, data: bytes, name: bytes = b"message") -> None:
        script = self.mcp.state.script
        lines = [b": a comment", b"event: " + name, *(b"data: " + line for line in data.split(b"\n")), b"", b""]
        event = script.line_end.encode().join(lines)
        for piece in [bytes([byte]) for byte in event] if script.dribbles else [event]:
            self.send_chunk(piece)

    def hung_up(self) -> bool:
        try:
            return bool(select.select([self.connection], [], [], 0)[0]) and not self.connection.recv(1, socket.MSG_PEEK)
        except OSError:
            return True

    def stay_open(self) -> None:
        self.mcp.state.wait_until(self.hung_up)
        self.close_connection = True


class Streamable(Endpoint):
    def do_POST(self) -> None:
        message = self.read_message()
        if self.path == "/mcp/":
            self.respond(307, headers={"Location": "/mcp"})
        elif self.mcp.state.is_open("outage"):
            self.respond(503, b"<html>Down for maintenance</html>", {"Content-Type": "text/html"})
        elif self.mcp.state.modern:
            self.post_stateless(message)
        elif self.mcp.state.script.sessionless:
            self.answer(message, Session(initialized=message.get("method") != "initialize"), {})
        elif message.get("method") == "initialize":
            id = os.urandom(8).hex()
            self.sessions[id] = Session()
            self.answer(message, self.sessions[id], {"Mcp-Session-Id": id})
        elif session := self.find_session():
            self.answer(message, session, {})

    def do_GET(self) -> None:
        if self.mcp.state.modern or self.mcp.state.script.sessionless:
            self.respond(405)
        elif session := self.find_session():
            self.begin_events()
            session.announce = self.send_event
            self.mcp.state.note("listening", "stream")
            self.stay_open()

    def do_DELETE(self) -> None:
        self.respond(200 if self.sessions.pop(self.headers.get("Mcp-Session-Id", ""), None) else 404)

    def find_session(self) -> Session | None:
        id = self.headers.get("Mcp-Session-Id")
        if id not in self.sessions:
            self.respond(404 if id else 400, encode(id=None, error={"code": INVALID_REQUEST, "message": "No session"}))
        return self.sessions.get(id or "")

    def post_stateless(self, message: Json) -> None:
        if message.get("params", {}).get("_meta", {}).get(VERSION_KEY) != MODERN:
            wrong = ["MCP-Protocol-Version"]
        else:
            wrong = [name for name, value in routing_headers(message).items() if self.headers.get(name) != value]
        if wrong:
            error = {"code": HEADER_MISMATCH, "message": f"Header mismatch: {wrong}"}
            self.respond(400, encode(id=message.get("id"), error=error))
        else:
            self.answer(message, Session(), {})

    def answer(self, message: Json, session: Session, headers: dict[str, str]) -> None:
        state = self.mcp.state
        hung_up = self.hung_up if state.modern else lambda: False
        if "method" not in message or "id" not in message:
            self.mcp.absorb(message, session)
            self.respond(202)
        elif state.script.transport == "http-json" and message["method"] != "subscriptions/listen":
            replies: list[bytes] = []
            self.mcp.answer(Exchange(state, session, message, replies.append, session.announce, hung_up))
            self.respond(200, b"".join(replies), headers)
        else:
            self.begin_events(headers)
            self.mcp.answer(Exchange(state, session, message, self.send_event, self.send_event, hung_up))
            self.send_chunk(b"")


class OldSse(Endpoint):
    def do_GET(self) -> None:
        id = os.urandom(8).hex()
        self.sessions[id] = Session(announce=self.send_event)
        self.begin_events()
        self.send_event(f"/messages?session={id}".encode(), b"endpoint")
        self.stay_open()

    def do_POST(self) -> None:
        message = self.read_message()
        session = self.sessions.get(self.path.removeprefix("/messages?session="))
        if session is None:
            self.respond(405 if self.path == "/sse" else 404)
            return
        if "method" in message and "id" in message:
            call = Exchange(self.mcp.state, session, message, session.announce, session.announce)
            threading.Thread(target=self.mcp.answer, args=(call,), daemon=True).start()
        else:
            self.mcp.absorb(message, session)
        self.respond(202)
