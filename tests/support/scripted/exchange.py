"""One request as its handler sees it, with the differences between the eras hidden."""

import json
import queue
from collections.abc import Callable
from dataclasses import dataclass

from support.protocol import CAPABILITIES_KEY, ELICIT, LOG_LEVEL_KEY, ROOTS, SAMPLE, Json
from support.scripted.state import LIFETIME, Session, State, Write, encode

LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
QUESTIONS: dict[str, Json] = {
    ELICIT: {
        "message": "Which colour?",
        "requestedSchema": {"type": "object", "properties": {"colour": {"type": "string"}}},
    },
    SAMPLE: {"messages": [{"role": "user", "content": {"type": "text", "text": "Write a line."}}], "maxTokens": 20},
    ROOTS: {},
    "ping": {},
}


class Refusal(Exception):
    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        self.error = {"code": code, "message": message, **({} if data is None else {"data": data})}


class InputRequired(Exception):
    def __init__(self, questions: Json, state: str) -> None:
        self.result = {"resultType": "input_required", "inputRequests": questions, "requestState": state}


def text(value: str) -> Json:
    return {"content": [{"type": "text", "text": value}]}


@dataclass
class Exchange:
    state: State
    session: Session
    request: Json
    write_reply: Write
    write_aside: Write
    hung_up: Callable[[], bool] = lambda: False

    @property
    def params(self) -> Json:
        return self.request.get("params") or {}

    @property
    def arguments(self) -> Json:
        return self.params.get("arguments") or {}

    @property
    def meta(self) -> Json:
        return self.params.get("_meta") or {}

    @property
    def capabilities(self) -> Json:
        return dict(self.meta[CAPABILITIES_KEY]) if self.state.modern else self.session.capabilities

    def is_cancelled(self) -> bool:
        return repr(self.request["id"]) in self.session.cancelled or self.hung_up()

    def notify(self, method: str, params: Json) -> None:
        self.write_aside(encode(method=method, params=params))

    def progress(self, step: int, **more: object) -> None:
        if "progressToken" in self.meta:
            self.notify(
                "notifications/progress", {"progressToken": self.meta["progressToken"], "progress": step, **more}
            )

    def log(self, level: str, data: object) -> None:
        lowest = self.meta.get(LOG_LEVEL_KEY) if self.state.modern else self.session.log_level
        if lowest and LEVELS.index(level) >= LEVELS.index(lowest):
            self.notify("notifications/message", {"level": level, "logger": self.state.name, "data": data})

    def ask(self, rounds: list[list[str]]) -> list[Json]:
        """The client's answers to rounds of questions, each question named by its method."""
        if self.state.modern:
            return self._ask_by_retry(rounds)
        return [answer for methods in rounds for answer in self._ask_by_request(methods)]

    def _ask_by_request(self, methods: list[str]) -> list[Json]:
        ids = [next(self.session.question_ids) for _ in methods]
        for id, method in zip(ids, methods, strict=True):
            self.session.answers[id] = queue.Queue()
            self.write_aside(encode(id=id, method=method, params=QUESTIONS.get(method, {})))
        replies = [self.session.answers[id].get(timeout=LIFETIME) for id in ids]
        return [reply["result"] if "result" in reply else {"refused": reply["error"]} for reply in replies]

    def _ask_by_retry(self, rounds: list[list[str]]) -> list[Json]:
        answered: list[list[Json]] = json.loads(self.params.get("requestState", "[]"))
        responses = self.params.get("inputResponses", {})
        for number, methods in list(enumerate(rounds))[len(answered) :]:
            questions = {
                f"q{number}-{place}": {"method": method, "params": QUESTIONS.get(method, {})}
                for place, method in enumerate(methods)
            }
            if not questions.keys() <= responses.keys():
                raise InputRequired(questions, json.dumps(answered))
            answered.append([responses[key] for key in questions])
        return [answer for answers in answered for answer in answers]
