"""One call, made through any of the gateway's edges."""

import json
import subprocess
import uuid
from dataclasses import dataclass
from typing import Any

from support.gateway import Gateway
from support.http_client import fetch
from support.installed import HOST
from support.message import text_of
from support.protocol import LEGACY, MODERN, Json

FORMATS = ("openai", "openai-chat", "anthropic")
# With what receipts call each.
EDGES = {
    **{name: name for name in ("cli", "library", *FORMATS, "a2a")},
    **dict.fromkeys(("mcp-stdio", "mcp-http"), "mcp"),
}


@dataclass
class Answer:
    text: str
    receipt: str
    pending: Json | None


def call_item(format: str, id: str, name: str, arguments: Json | str) -> Json:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    items: dict[str, Json] = {
        "openai": {"type": "function_call", "call_id": id, "name": name, "arguments": text},
        "openai-chat": {"type": "function", "id": id, "function": {"name": name, "arguments": text}},
        "anthropic": {"type": "tool_use", "id": id, "name": name, "input": arguments},
    }
    return items[format]


def model_response(format: str, id: str, items: list[Json]) -> Json:
    bodies: dict[str, Json] = {
        "openai": {"object": "response", "output": items},
        "openai-chat": {"choices": [{"index": 0, "message": {"role": "assistant", "tool_calls": items}}]},
        "anthropic": {"type": "message", "role": "assistant", "content": items},
    }
    return {"id": id, "model": "scripted", **bodies[format]}


def output_of(item: Json) -> Any:
    return item.get("output", item.get("content"))


def run_calls(gateway: Gateway, token: str, format: str, body: Any) -> Json:
    status, answer = gateway.api("POST", f"{format}/calls", token, body)
    assert status == 200, answer
    return dict(answer)


def a2a_request(gateway: Gateway, token: str, method: str, params: Json, agent: str = "tools") -> Json:
    headers = {"Authorization": f"Bearer {token}", "A2A-Version": "1.0"}
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return dict(json.loads(fetch("POST", gateway.url.replace("/mcp", f"/a2a/{agent}"), headers, request).body))


def a2a_message(*parts: Json, **members: Any) -> Json:
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": list(parts), **members}


def task_text(task: Json) -> str:
    holders = task.get("artifacts") or [task["status"].get("message", {"parts": []})]
    return "".join(part.get("text", "") for holder in holders for part in holder["parts"])


def call(gateway: Gateway, edge: str, token: str, tool: str, arguments: Json, meta: Json, key: str = "") -> Answer:
    """With a key, it is sent as the edge's own kind of idempotency key."""
    if edge in FORMATS:
        body = {"items": [call_item(edge, key or str(uuid.uuid4()), tool, arguments)], "_meta": meta}
        answer = run_calls(gateway, token, edge, body)
        (item,), (receipt,) = answer["items"], answer["receipts"]
        return Answer(output_of(item), receipt["receipt_ref"], receipt.get("pending"))
    if edge == "a2a":
        message = a2a_message({"data": {"tool": tool, "arguments": arguments}}, messageId=key or str(uuid.uuid4()))
        task = a2a_request(gateway, token, "SendMessage", {"message": message, "metadata": meta})["result"]["task"]
        text, about = task_text(task), task["metadata"]
    else:
        meta = {**meta, "counterfoil/idempotency_key": key} if key else meta
        result = _mcp_result(gateway, edge, token, {"name": tool, "arguments": arguments, "_meta": meta})
        text, about = text_of(result), result["_meta"]
    return Answer(text, about["counterfoil/receipt"], about.get("counterfoil/pending"))


def _mcp_result(gateway: Gateway, edge: str, token: str, params: Json) -> Json:
    if edge == "mcp-http":
        return gateway.http_client(MODERN, capabilities={}, token=token).request("tools/call", params).result
    params["_meta"] = {**params["_meta"], "counterfoil/token": token}
    if edge == "mcp-stdio":
        return gateway.stdio_client(LEGACY, capabilities={}).open().request("tools/call", params).result
    if edge == "cli":
        options = (json.dumps(params["arguments"]), "--meta", json.dumps(params["_meta"]))
        return dict(json.loads(gateway.run("--json", "call", params["name"], *options, status=None).stdout))
    return dict(json.loads(subprocess.check_output([HOST, "call", json.dumps(params)], env=gateway.env)))
