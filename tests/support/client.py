"""A bare MCP client for both eras that keeps every message as it arrived."""

import itertools
import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

from support.message import Message
from support.protocol import CAPABILITIES_KEY, CLIENT_INFO_KEY, ELICIT, MODERN, ROOTS, SAMPLE, VERSION_KEY, Json
from support.waiting import PATIENCE

RequestId = int | str

INFO = {"name": "bare-client", "version": "1"}
EVERY_CAPABILITY: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {"listChanged": True}}
STOCK_ANSWERS: dict[str, Json] = {
    ELICIT: {"action": "accept", "content": {"colour": "teal"}},
    SAMPLE: {"role": "assistant", "content": {"type": "text", "text": "a sampled line"}, "model": "stub"},
    ROOTS: {"roots": []},
}
MOST_ROUNDS = 10
MOST_PAGES = 200


class Client(ABC):
    def __init__(self, era: str, capabilities: Json | None = None) -> None:
        self.era = era
        self.capabilities = EVERY_CAPABILITY if capabilities is None else capabilities
        self.answers = dict(STOCK_ANSWERS)
        self.hello: Json = {}
        self.inbox: list[Message] = []
        self.questions: list[Json] = []
        self.troubles: list[str] = []
        self._replies: dict[str, list[Message]] = {}
        self._arrival = threading.Condition()
        self._ids = itertools.count(1000)

    @abstractmethod
    def write(self, line: bytes, described: Json | None = None) -> None:
        """Sends one message as it is. `described` says what it is meant to be, for transports that must know."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    def modern(self) -> bool:
        return self.era == MODERN

    def open(self) -> Self:
        if self.modern:
            self.hello = self.request("server/discover").result
            return self
        greeting = {"protocolVersion": self.era, "capabilities": self.capabilities, "clientInfo": INFO}
        self.hello = self.request("initialize", greeting).result
        self.send(method="notifications/initialized")
        return self

    def send(self, **message: Any) -> None:
        self.write(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode(), message)

    def stamped(self, params: Json) -> Json:
        if not self.modern:
            return params
        meta = {VERSION_KEY: MODERN, CLIENT_INFO_KEY: INFO, CAPABILITIES_KEY: self.capabilities}
        return {**params, "_meta": {**meta, **params.get("_meta", {})}}

    def start(self, method: str, params: Json | None = None, id: RequestId | None = None) -> RequestId:
        id = next(self._ids) if id is None else id
        self.send(id=id, method=method, params=self.stamped(params or {}))
        return id

    def start_call(self, tool: str, /, **arguments: Any) -> RequestId:
        return self.start("tools/call", {"name": tool, "arguments": arguments})

    def cancel(self, id: RequestId) -> None:
        self.send(method="notifications/cancelled", params={"requestId": id})

    def request(self, method: str, params: Json | None = None) -> Message:
        """One request and its reply, even if that only asks for input."""
        return self.wait(self.start(method, params))

    def converse(self, method: str, params: Json) -> Message:
        """A request's final reply, after answering whatever the server asks on the way."""
        reply = self.request(method, params)
        for _ in range(MOST_ROUNDS):
            if reply.get("result", {}).get("resultType") != "input_required":
                return reply
            assert self.modern, f"a handshake-era client was sent {reply}"
            reply = self.request(method, {**params, **self.continuation(reply)})
        raise AssertionError(f"the questions never end: {reply}")

    def continuation(self, reply: Message) -> Json:
        """What a retry adds to its request in order to answer an `input_required` result."""
        questions = reply.result.get("inputRequests", {})
        self.questions += questions.values()
        added: Json = {"inputResponses": {key: self.answers[asked["method"]] for key, asked in questions.items()}}
        if "requestState" in reply.result:
            added["requestState"] = reply.result["requestState"]
        return added

    def call(self, tool: str, /, **arguments: Any) -> Message:
        return self.converse("tools/call", {"name": tool, "arguments": arguments})

    def call_with(self, evidence: Json, tool: str, /, **arguments: Any) -> Message:
        meta = {f"counterfoil/{name}": value for name, value in evidence.items()}
        return self.converse("tools/call", {"name": tool, "arguments": arguments, "_meta": meta})

    def call_verbatim(self, tool: str, arguments: str) -> Message:
        """A call whose arguments are sent as this very text."""
        slot = "the arguments go here"
        params = self.stamped({"name": tool, "arguments": slot})
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": "tools/call", "params": params}
        return self.provoke(json.dumps(request).replace(json.dumps(slot), arguments).encode(), request)

    def provoke(self, line: bytes, described: Json | None = None) -> Message:
        """The next reply after sending a line whose id may be unreadable."""
        known = len(self.inbox)
        self.write(line, described)
        return self._expect(lambda: [each for each in self.inbox[known:] if "method" not in each], "a reply")[0]

    def listing(self, method: str, key: str) -> list[Json]:
        items: list[Json] = []
        params: Json = {}
        for _ in range(MOST_PAGES):
            page = self.request(method, params).result
            items += page[key]
            if page.get("nextCursor") is None:
                return items
            params = {"cursor": page["nextCursor"]}
        raise AssertionError(f"{method} never ends")

    def tools(self) -> dict[str, Json]:
        tools = self.listing("tools/list", "tools")
        by_name = {tool["name"]: tool for tool in tools}
        assert len(by_name) == len(tools), "a tool name is listed twice"
        return by_name

    def watch_lists(self) -> None:
        """Opts in to list changes, which a handshake-era client gets unasked."""
        if self.modern:
            self.listen(toolsListChanged=True, promptsListChanged=True, resourcesListChanged=True)

    def listen(self, **notifications: Any) -> RequestId:
        acknowledged = "notifications/subscriptions/acknowledged"
        earlier = len(self.notices(acknowledged))
        id = self.start("subscriptions/listen", {"notifications": notifications})
        self.hear(acknowledged, earlier + 1)
        return id

    def replies(self, id: RequestId) -> list[Message]:
        return self._replies.get(repr(id), [])

    def wait(self, id: RequestId) -> Message:
        return self._expect(lambda: self.replies(id), f"the reply to {id!r}")[0]

    def notices(self, method: str) -> list[Message]:
        return [message for message in self.inbox if message.get("method") == method]

    def hear(self, method: str, count: int = 1) -> Message:
        """Waits until the server has sent this method `count` times."""
        return self._expect(lambda: self.notices(method)[count - 1 :], f"{method} (number {count})")[0]

    def _expect(self, find: Callable[[], list[Message]], what: str) -> list[Message]:
        with self._arrival:
            self._arrival.wait_for(lambda: find() or self.troubles, PATIENCE)
            found = find()
        assert found, f"{what} did not come; troubles: {self.troubles}; last received: {self.inbox[-3:]}"
        return found

    def _trouble(self, what: str) -> None:
        with self._arrival:
            self.troubles.append(what)
            self._arrival.notify_all()

    def _receive(self, raw: bytes) -> None:
        try:
            message = Message(raw)
        except (ValueError, TypeError):
            self._trouble(f"not a JSON-RPC message: {raw[:200]!r}")
            return
        is_question = "method" in message and "id" in message
        with self._arrival:
            self.inbox.append(message)
            if is_question:
                self.questions.append(message)
            elif "method" not in message:
                self._replies.setdefault(repr(message.get("id")), []).append(message)
            self._arrival.notify_all()
        if is_question and self.modern:
            self._trouble(f"a 2026-07-28 client was sent a request: {message}")
        elif is_question and message["method"] in self.answers:
            self.send(id=message["id"], result=self.answers[message["method"]])
