#!/usr/bin/env python3
"""A whole plugin, written from docs/plugin-protocol.md. It needs only `pip install blake3`."""

import fcntl
import io
import itertools
import json
import mmap
import os
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from blake3 import blake3

HELLO, READY, INVOKE, COMPLETE, HEARTBEAT, CANCEL, SHUTDOWN, ACK = range(8)
TERMINATED = 4
MAX_INLINE, SEALED = 64 << 10, 0xFFFFFFFF
SEALS = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK

TOOLS: dict[str, Callable[..., str]] = {"count_words": lambda text: json.dumps(Counter(text.split()))}
DEFINITIONS = [
    {
        "name": "count_words",
        "description": "Counts how often each word occurs in a text.",
        "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
    }
]


def number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def string(value: bytes) -> bytes:
    return number(len(value)) + value


def now() -> int:
    return int(time.clock_gettime(time.CLOCK_MONOTONIC) * 1000)


class Fields(io.BytesIO):
    def take(self, count: int) -> bytes:
        if len(taken := self.read(count)) < count:
            raise ValueError("a frame is cut short")
        return taken

    def number(self) -> int:
        (byte,) = self.take(1)
        return byte if byte < 0x80 else byte & 0x7F | self.number() << 7

    def string(self) -> bytes:
        return self.take(self.number())

    def end(self) -> None:
        if self.read():
            raise ValueError("a frame has trailing bytes")


class Channel:
    def __init__(self) -> None:
        self.socket, self.lock, self.max_frame = socket.socket(fileno=0), threading.RLock(), 1 << 20
        self.descriptors: list[int] = []

    def read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            more, descriptors, _, _ = socket.recv_fds(self.socket, count - len(data), 1)
            if not more:
                raise SystemExit
            data += more
            self.descriptors += descriptors
        return data

    def receive(self) -> tuple[int, Fields, bytes]:
        frame_length, payload_length = struct.unpack("<II", self.read(8))
        if frame_length > self.max_frame or MAX_INLINE < payload_length < SEALED:
            raise ValueError("a packet is too long")
        fields = Fields(self.read(frame_length))
        if fields.take(4) != b"BPC2":
            raise ValueError("that is not BPC2")
        if payload_length != SEALED:
            return fields.number(), fields, self.read(payload_length)
        with open(self.descriptors.pop(0), "rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as memory:
            return fields.number(), fields, memory[:]

    def send(self, kind: int, fields: bytes, payload: bytes = b"") -> None:
        frame = b"BPC2" + number(kind) + fields
        with self.lock:
            if len(payload) <= MAX_INLINE:
                self.socket.sendall(struct.pack("<II", len(frame), len(payload)) + frame + payload)
                return
            with open(os.memfd_create("payload", os.MFD_ALLOW_SEALING), "wb") as file:
                file.write(payload)
                file.flush()
                fcntl.fcntl(file, fcntl.F_ADD_SEALS, SEALS)
                socket.send_fds(self.socket, [struct.pack("<II", len(frame), SEALED)], [file.fileno()])
            self.socket.sendall(frame)

    def succeed(self, request: int, text: str, receipt: bytes = b"") -> None:
        output = json.dumps({"content": [{"type": "text", "text": text}]}).encode()
        self.send(COMPLETE, number(request) + b"\1" + blake3(output).digest() + string(receipt) + b"\0", output)

    def fail(self, request: int, domain: str, code: str, message: str = "", retryable: bool = False) -> None:
        failure = b"".join(string(text[:200].encode(errors="replace")) for text in (domain, code, message))
        self.send(COMPLETE, number(request) + b"\0" + string(b"") + b"\1" + failure + bytes([retryable]))

    def hello(self) -> tuple[bytes, float]:
        """Returns the nonce, and the heartbeat interval in seconds."""
        _, fields, _ = self.receive()
        _version, _id, _algorithm, _executable = fields.number(), fields.string(), fields.number(), fields.take(32)
        _capabilities = [fields.string() for _ in range(fields.number())]
        contract = [fields.number() for _ in range(9)]
        _algorithm, _key, _signature = fields.number(), fields.string(), fields.string()
        self.max_frame = contract[7]
        return fields.take(32), contract[2] / 1000

    def ready(self, nonce: bytes, tools: list[Any]) -> None:
        self.send(READY, nonce + number(os.getpid()), json.dumps({"tools": tools}).encode())

    def beat(self, interval: float) -> None:
        for sequence in itertools.count(1):
            self.send(HEARTBEAT, number(sequence) + number(now()))
            time.sleep(interval / 2)


def invoke(channel: Channel, fields: Fields, payload: bytes) -> None:
    request, _invocation, tool, content_id = fields.number(), fields.take(32), fields.string().decode(), fields.take(32)
    _lease, deadline = fields.number() and fields.string(), fields.number()
    fields.end()
    if blake3(payload).digest() != content_id:
        channel.fail(request, "bpc2", "wrong_content_id", retryable=True)
    elif tool not in TOOLS:
        channel.fail(request, "bpc2", "unknown_capability", retryable=True)
    elif now() >= deadline:
        channel.fail(request, "bpc2", "deadline_exceeded", retryable=True)
    else:
        try:
            channel.succeed(request, TOOLS[tool](**json.loads(payload)))
        except Exception as error:
            channel.fail(request, "tool", "failed", str(error))


def main() -> None:
    channel = Channel()
    nonce, interval = channel.hello()
    channel.ready(nonce, DEFINITIONS)
    threading.Thread(target=channel.beat, args=[interval], daemon=True).start()
    # It runs one call at a time, so a Cancel or a Shutdown never finds one open.
    while (packet := channel.receive())[0] != SHUTDOWN:
        kind, fields, payload = packet
        if kind == INVOKE:
            invoke(channel, fields, payload)
        elif kind == CANCEL:
            _request, _deadline = fields.number(), fields.number()
            fields.end()
        else:
            raise ValueError(f"frame {kind} is out of turn")
    channel.lock.acquire()
    channel.send(ACK, b"\0" + number(TERMINATED))


if __name__ == "__main__":
    main()
