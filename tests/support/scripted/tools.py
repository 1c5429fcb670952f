"""The scripted server's tools. Each returns its result, or None if it has nothing more to send."""

import json
import os
import sys
import time
from collections.abc import Callable

from support.protocol import ELICIT, INVALID_PARAMS, Json
from support.scripted import tasks
from support.scripted.exchange import QUESTIONS, Exchange, Refusal, text
from support.scripted.state import State, encode

PARTICULARS: dict[str, Json] = {
    "strict": {"outputSchema": {"type": "object", "required": ["n"]}},
    "locate": {
        "inputSchema": {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    },
    "research": {"execution": {"taskSupport": "optional"}},
    "survey": {"execution": {"taskSupport": "required"}},
}


def echo(call: Exchange) -> Json:
    return text(str(call.arguments.get("text", "")))


def locate(call: Exchange) -> Json:
    return text(call.arguments["region"])


def raw(call: Exchange) -> None:
    call.write_reply(
        f'{{"jsonrpc":"2.0","id":{json.dumps(call.request["id"])},"result":{call.arguments["result"]}}}'.encode()
    )


def emit(call: Exchange) -> None:
    """Sends the given lines as Latin-1, so that they can hold any bytes, with the request's id in place of @ID."""
    for line in call.arguments["lines"]:
        call.write_reply(line.replace("@ID", json.dumps(call.request["id"])).encode("latin-1"))


def hold(call: Exchange) -> Json | None:
    call.progress(0, message=call.arguments["text"])
    gate = call.arguments.get("gate", "gate")
    call.state.wait_until(lambda: call.state.is_open(gate) or call.is_cancelled())
    if call.is_cancelled():
        call.state.note("cancelled", call.arguments["text"])
        return None
    return echo(call)


def steps(call: Exchange) -> Json:
    total = call.arguments["total"]
    for step in range(1, total + 1):
        time.sleep(call.arguments.get("pause", 0))
        call.progress(step, total=total, message=f"step {step}")
    return text("stepped")


def torrent(call: Exchange) -> Json:
    for step in range(call.arguments["count"]):
        call.progress(step, message="x" * call.arguments["size"])
        call.state.note("poured", step)
    return text("poured")


def bulk(call: Exchange) -> Json:
    return text("x" * call.arguments["size"])


def chatter(call: Exchange) -> Json:
    for level in ("debug", "warning", "error"):
        call.log(level, {"said": call.arguments.get("text", level)})
    return text("chattered")


def count(call: Exchange) -> Json:
    return text(str(next(call.state.counter)))


def whoami(call: Exchange) -> Json:
    about = {"instance": call.state.instance, "env": dict(os.environ), "cwd": os.getcwd()}
    return text(json.dumps({**about, "capabilities": call.capabilities}))


def crash(call: Exchange) -> None:
    print("the scripted server fell over", file=sys.stderr, flush=True)
    os._exit(1)


def flood(call: Exchange) -> Json:
    for _ in range(call.arguments["mebibytes"]):
        sys.stderr.write(("chatter " * 127 + call.arguments.get("line_end", "\n")) * 1024)
    return text("flooded")


def fail(call: Exchange) -> None:
    raise Refusal(-32010, "quota spent", {"retryAfter": 30})


def strict(call: Exchange) -> Json:
    return {**text("disk is full"), "isError": True}


def grow(call: Exchange) -> Json:
    """Adds an item named "fresh" to the tools, prompts or resources, or takes it away again."""
    call.state.grown ^= {call.arguments["kind"]}
    call.state.announce_list_change(call.arguments["kind"])
    return text("grown")


def touch(call: Exchange) -> Json:
    call.state.announce_update(call.arguments["uri"])
    return text("touched")


def ask(call: Exchange) -> Json:
    return text(json.dumps(call.ask(call.arguments["rounds"])))


def retract(call: Exchange) -> Json:
    """Asks a question in the handshake era, and withdraws it when the gate opens."""
    call.write_aside(encode(id="retracted", method=ELICIT, params=QUESTIONS[ELICIT]))
    call.state.wait_until(lambda: call.state.is_open("gate"))
    call.notify("notifications/cancelled", {"requestId": "retracted"})
    return text("retracted")


STOCK: list[Callable[[Exchange], Json | None]] = [
    *(echo, locate, raw, emit, hold, steps, torrent, bulk, chatter, count),
    *(whoami, crash, flood, fail, strict, grow, touch, ask, retract),
    *(tasks.research, tasks.survey),
]
BEHAVIOURS = {behaviour.__name__: behaviour for behaviour in STOCK}


def definitions(state: State) -> list[Json]:
    names = list(BEHAVIOURS if state.script.tools is None else state.script.tools)
    if "tools" in state.grown:
        names.append("fresh")
    plain = [{"name": name, "description": f"Tool {name}.", "inputSchema": {"type": "object"}} for name in names]
    return [
        {**tool, **PARTICULARS.get(name, {})} for name, tool in zip(names, plain, strict=True)
    ] + state.script.definitions


def call_tool(call: Exchange) -> Json | None:
    name = call.params["name"]
    if all(tool.get("name") != name for tool in definitions(call.state)):
        raise Refusal(INVALID_PARAMS, f"Unknown tool: {name}")
    return BEHAVIOURS[name](call) if name in BEHAVIOURS else text(f"{call.state.name}:{name}")
