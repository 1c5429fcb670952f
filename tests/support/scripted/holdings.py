"""The scripted server's resources and prompts, and completion of their arguments."""

import json

from support.protocol import ELICIT, INVALID_PARAMS, LEGACY_RESOURCE_NOT_FOUND, Json
from support.scripted.exchange import Exchange, Refusal
from support.scripted.state import State

PICTURE = "iVBORw0KGgo="


def resources(state: State) -> list[Json]:
    names = ["greeting", "picture", "private", "question", *(["fresh"] if "resources" in state.grown else [])]
    return [{"uri": f"memo://{state.name}/{name}", "name": name, "futureField": [1]} for name in names]


def templates(state: State) -> list[Json]:
    return [
        {"uriTemplate": f"memo://{state.name}/notes/{{topic}}", "name": "note"},
        {"uriTemplate": f"tree://{state.name}/{{+path}}", "name": "file"},
    ]


def prompts(state: State) -> list[Json]:
    names = ["greet", "private", "interview", *(["fresh"] if "prompts" in state.grown else [])]
    return [{"name": name, "arguments": [{"name": "who"}], "futureField": [1]} for name in names]


def read_resource(call: Exchange) -> Json:
    uri = call.params["uri"]
    if uri.endswith("/missing"):
        raise Refusal(INVALID_PARAMS if call.state.modern else LEGACY_RESOURCE_NOT_FOUND, "No such note", {"uri": uri})
    if uri.endswith("/picture"):
        return {"contents": [{"uri": uri, "mimeType": "image/png", "blob": PICTURE}]}
    words = json.dumps(call.ask([[ELICIT]])) if uri.endswith("/question") else f"{call.state.name} read {uri}"
    return {"contents": [{"uri": uri, "text": words}]}


def get_prompt(call: Exchange) -> Json:
    name = call.params["name"]
    if all(prompt["name"] != name for prompt in prompts(call.state)):
        raise Refusal(INVALID_PARAMS, f"Unknown prompt: {name}")
    words = (
        json.dumps(call.ask([[ELICIT]]))
        if name == "interview"
        else f"{call.state.name} greets {call.arguments.get('who')}"
    )
    return {"messages": [{"role": "user", "content": {"type": "text", "text": words}}]}


def complete(call: Exchange) -> Json:
    reference = call.params["ref"]
    value = f"{call.state.name} {reference.get('name') or reference['uri']} {call.params['argument']['value']}"
    return {"completion": {"values": [value], "total": 1, "hasMore": False}}
