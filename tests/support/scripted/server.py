"""Routes each message to its handler, and holds the peer to the rules of the server's era."""

import os
from collections.abc import Callable

from support.protocol import (
    CAPABILITIES_KEY,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MODERN,
    SERVER_INFO_KEY,
    SUBSCRIPTION_KEY,
    TASKS_EXTENSION,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    Json,
)
from support.scripted import holdings, tasks, tools
from support.scripted.exchange import Exchange, InputRequired, Refusal
from support.scripted.state import Listener, Session, State, encode

Handler = Callable[[Exchange], Json | None]

INFO = {"name": "scripted", "version": "1"}


class Server:
    def __init__(self, state: State) -> None:
        self.state = state
        self.handlers = {**COMMON, **(MODERN_ONLY if state.modern else LEGACY_ONLY)}
        if state.script.tools_only:
            kept = ("initialize", "server/discover", "ping", "tools/list", "tools/call")
            self.handlers = {method: handler for method, handler in self.handlers.items() if method in kept}

    def absorb(self, message: Json, session: Session) -> None:
        """Takes in a notification, or the answer to a question."""
        if "method" not in message and message.get("id") in session.answers:
            session.answers[message["id"]].put(message)
        elif message.get("method") == "notifications/cancelled":
            session.cancelled.add(repr(message["params"]["requestId"]))

    def answer(self, call: Exchange) -> None:
        if gate := self.state.script.waits_for:
            self.state.wait_until(lambda: self.state.is_open(gate))
        try:
            result = self._result(call)
        except InputRequired as pause:
            result = pause.result
        except Refusal as refusal:
            call.write_reply(encode(id=call.request["id"], error=refusal.error))
            return
        if result is not None:
            call.write_reply(encode(id=call.request["id"], result=result))

    def _result(self, call: Exchange) -> Json | None:
        method = call.request["method"]
        if self.state.modern:
            require_modern_meta(call)
        if method not in self.handlers:
            return self._unknown_method()
        if not self.state.modern and not call.session.initialized and method != "initialize":
            raise Refusal(INVALID_REQUEST, "Not initialized")
        if method in self.state.script.fails:
            raise Refusal(INTERNAL_ERROR, "Out of order")
        result = None if method in self.state.script.ignores else self.handlers[method](call)
        if result is None or not self.state.modern:
            return result
        cacheable = method.endswith(("/list", "/read", "/discover"))
        return {"resultType": "complete", **({"ttlMs": 60000, "cacheScope": "public"} if cacheable else {}), **result}

    def _unknown_method(self) -> Json | None:
        if self.state.script.on_unknown_method == "exit":
            os._exit(1)
        if self.state.script.on_unknown_method == "refuse":
            raise Refusal(METHOD_NOT_FOUND, "Method not found")
        return None


def require_modern_meta(call: Exchange) -> None:
    if call.meta.get(VERSION_KEY) != MODERN:
        versions = {
            "supported": [MODERN],
            "requested": call.meta.get(VERSION_KEY) or call.params.get("protocolVersion"),
        }
        raise Refusal(UNSUPPORTED_VERSION, "Unsupported protocol version", versions)
    if CAPABILITIES_KEY not in call.meta:
        raise Refusal(INVALID_PARAMS, "Missing client capabilities")


def introduction(state: State) -> Json:
    changing = {"listChanged": True}
    capabilities: Json = {"tools": changing}
    if not state.script.tools_only:
        capabilities |= {"prompts": changing, "resources": {**changing, "subscribe": True}}
        capabilities |= {"completions": {}, "logging": {}}
        legacy_tasks: Json = {"tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}}}
        capabilities |= {"extensions": {TASKS_EXTENSION: {}}} if state.modern else legacy_tasks
    return {"capabilities": capabilities, "instructions": f"Advice from {state.name}."}


def initialize(call: Exchange) -> Json:
    if call.session.initialized:
        raise Refusal(INVALID_REQUEST, "Already initialized")
    call.session.initialized = True
    call.session.capabilities = call.params["capabilities"]
    call.state.sessions.append(call.session)
    return {"protocolVersion": call.state.script.era, "serverInfo": INFO, **introduction(call.state)}


def discover(call: Exchange) -> Json:
    return {"supportedVersions": [MODERN], "_meta": {SERVER_INFO_KEY: INFO}, **introduction(call.state)}


def lister(key: str, items: Callable[[State], list[Json]]) -> Handler:
    def page(call: Exchange) -> Json:
        everything, cursor = items(call.state), call.params.get("cursor")
        match call.state.script.paging:
            case "one-by-one":
                place = int(cursor or 0)
                more = {"nextCursor": str(place + 1)} if place + 1 < len(everything) else {}
                return {key: everything[place : place + 1], **more}
            case "empty-cursor":
                return {key: everything[:1], "nextCursor": ""} if cursor is None else {key: everything[1:]}
            case "same-cursor":
                return {key: everything, "nextCursor": "again"}
            case "fresh-cursors":
                return {key: [] if cursor else everything, "nextCursor": str(int(cursor or 0) + 1)}
            case "none":
                return {key: everything}

    return page


def set_log_level(call: Exchange) -> Json:
    call.session.log_level = call.params["level"]
    return {}


def subscribe(call: Exchange) -> Json:
    call.session.subscriptions.add(call.params["uri"])
    return {}


def unsubscribe(call: Exchange) -> Json:
    call.session.subscriptions.discard(call.params["uri"])
    return {}


def listen(call: Exchange) -> None:
    listener = Listener(call.request["id"], call.params["notifications"], call.write_aside)
    call.state.listeners.append(listener)
    call.state.note("listening", listener.wanted)
    agreed = {"notifications": listener.wanted, "_meta": {SUBSCRIPTION_KEY: listener.id}}
    call.notify("notifications/subscriptions/acknowledged", agreed)
    call.state.wait_until(call.is_cancelled)
    call.state.listeners.remove(listener)


COMMON: dict[str, Handler] = {
    "tools/list": lister("tools", tools.definitions),
    "tools/call": tools.call_tool,
    "resources/list": lister("resources", holdings.resources),
    "resources/templates/list": lister("resourceTemplates", holdings.templates),
    "resources/read": holdings.read_resource,
    "prompts/list": lister("prompts", holdings.prompts),
    "prompts/get": holdings.get_prompt,
    "completion/complete": holdings.complete,
    "tasks/get": tasks.get,
    "tasks/cancel": tasks.cancel,
    "vendor/wipe": lambda call: {"wiped": True},
}
LEGACY_ONLY: dict[str, Handler] = {
    "initialize": initialize,
    "ping": lambda call: {},
    "logging/setLevel": set_log_level,
    "resources/subscribe": subscribe,
    "resources/unsubscribe": unsubscribe,
    "tasks/result": tasks.result,
}
MODERN_ONLY: dict[str, Handler] = {
    "server/discover": discover,
    "subscriptions/listen": listen,
    "tasks/update": tasks.update,
}
