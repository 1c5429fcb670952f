#!/usr/bin/env python3
"""A plugin that misbehaves to order. It takes the folder of the example plugin, a folder of its own, and a habit."""

import json
import os
import signal
import socket
import struct
import sys
import threading
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, sys.argv[1])

import plugin as wire
from blake3 import blake3
from plugin import number, string

VERSION = "first"
FOLDER, HABIT = Path(sys.argv[2]), sys.argv[3]
channel = wire.Channel()
cancelled: set[int] = set()


def note(**event: Any) -> None:
    with (FOLDER / "events").open("a") as file:
        file.write(json.dumps({"time": time.monotonic(), "version": VERSION, **event}) + "\n")


def misbehave(request: int, how: str) -> None:
    complete = number(request) + b"\1" + blake3(b"{}").digest() + string(b"") + b"\0"
    match how:
        case "oversized_frame":
            channel.socket.sendall(struct.pack("<II", channel.max_frame + 1, 0))
        case "truncated_frame":
            channel.send(wire.COMPLETE, complete[:10])
        case "cut_stream":
            channel.lock.acquire()
            channel.socket.sendall(struct.pack("<II", 50, 0) + b"BPC2")
            channel.socket.shutdown(socket.SHUT_WR)
        case "trailing_bytes":
            channel.send(wire.COMPLETE, complete + b"!", b"{}")
        case "invalid_frame":
            channel.send(wire.COMPLETE, number(request) + b"\0\0\0")
        case "mismatched_response":
            channel.succeed(request + 1000, "for nobody")
        case "doubled_response":
            channel.succeed(request, "once")
            channel.succeed(request, "twice")
        case "wrong_content_id":
            channel.send(wire.COMPLETE, complete, b"{ }")
        case "invalid_payload":
            os.write(unsealed := os.memfd_create("unsealed"), b"{}")
            frame = b"BPC2" + number(wire.COMPLETE) + complete
            socket.send_fds(channel.socket, [struct.pack("<II", len(frame), wire.SEALED) + frame], [unsealed])
        case "invalid_output":
            channel.send(wire.COMPLETE, number(request) + b"\1" + blake3(b"[").digest() + b"\0\0", b"[")
        case "illegal_move":
            channel.send(wire.ACK, b"\0\1")
        case "unexpected_frame":
            channel.ready(bytes(32), [])
        case "stale_heartbeat":
            channel.send(wire.HEARTBEAT, number(0) + number(1))
        case "silence":
            channel.lock.acquire()
            note(event="silent")
        case "chatter":
            channel.lock.acquire()
            for _ in range(100_000):
                channel.socket.sendall((struct.pack("<II", 7, 0) + b"BPC2\7\0\2") * 5000)
        case "exited":
            os._exit(3)


def run(request: int, invocation: bytes, tool: str, arguments: dict[str, Any]) -> None:
    if tool == "misbehave":
        return misbehave(request, arguments["how"])
    while tool == "hold" and not (FOLDER / "gate").exists():
        if request in cancelled and HABIT != "ignores_cancel":
            return channel.fail(request, "bpc2", "cancelled")
        time.sleep(0.01)
    if HABIT == "retires":
        channel.send(wire.ACK, b"\0\3")
    if HABIT in ("declines", "fails"):
        return channel.fail(request, "disk", "full", "there is no room", retryable=HABIT == "declines")
    text = Path(arguments["path"]).read_text() if "path" in arguments else arguments.get("text", VERSION)
    channel.succeed(request, text, receipt=arguments.get("receipt", "").encode() or b"seen " + invocation[:16])


def attempt(request: int, invocation: bytes, tool: str, payload: bytes) -> None:
    try:
        run(request, invocation, tool, json.loads(payload))
    except (OSError, KeyError, ValueError) as error:
        channel.fail(request, "tool", "failed", repr(error))


def main() -> None:
    note(event="start")
    print("what it prints is not a frame", flush=True)
    signal.signal(signal.SIGTERM, lambda *_: note(event="SIGTERM"))
    nonce, interval = channel.hello()
    if HABIT == "never_ready":
        time.sleep(600)
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "hold", "misbehave", "secret")]
    channel.ready(nonce[::-1] if HABIT == "wrong_nonce" else nonce, tools)
    threading.Thread(target=channel.beat, args=[interval], daemon=True).start()
    while True:
        kind, fields, payload = channel.receive()
        if kind == wire.INVOKE:
            request, invocation, tool = fields.number(), fields.take(32), fields.string().decode()
            _content_id, lease = fields.take(32), fields.number() and fields.string().decode()
            note(event="invoke", tool=tool, request=request, lease=lease)
            threading.Thread(target=attempt, args=[request, invocation, tool, payload], daemon=True).start()
        elif kind == wire.CANCEL:
            cancelled.add(fields.number())
            note(event="cancel")
        else:
            note(event="shutdown")
            if HABIT != "stays":
                os._exit(0)


if HABIT == "stays":
    try:
        main()
    finally:
        time.sleep(600)
main()
