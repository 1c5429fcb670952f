"""Tasks, as the extension of 2026-07-28 and as the core feature of 2025-11-25. One ends when its gate opens."""

from support.protocol import ELICIT, INVALID_PARAMS, METHOD_NOT_FOUND, MISSING_CAPABILITY, TASKS_EXTENSION, Json
from support.scripted.exchange import QUESTIONS, Exchange, Refusal, text

MOMENT = "2026-08-01T00:00:00Z"


def research(call: Exchange) -> Json:
    return survey(call) if _takes_task(call) else text(call.arguments["text"])


def survey(call: Exchange) -> Json:
    """Runs only as a task."""
    if not _takes_task(call):
        needed: Json | None = (
            {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}} if call.state.modern else None
        )
        raise Refusal(MISSING_CAPABILITY if call.state.modern else METHOD_NOT_FOUND, "This needs a task", needed)
    # Numbered alike in every server, so that ids collide behind the gateway.
    id = f"task-{len(call.state.tasks) + 1}"
    call.state.tasks[id] = {"id": id, "question": None, **call.arguments}
    summary = _summary(call, call.state.tasks[id], "working")
    return {"resultType": "task", **summary} if call.state.modern else {"task": summary}


def get(call: Exchange) -> Json:
    task = _find(call)
    status = _status(call, task)
    summary = _summary(call, task, status)
    if call.state.modern and status == "input_required":
        summary["inputRequests"] = {"q": {"method": task["question"], "params": QUESTIONS[task["question"]]}}
    if call.state.modern and status == "completed":
        summary["result"] = text(task["text"])
    return summary


def update(call: Exchange) -> Json:
    task = _find(call)
    if task["question"] == ELICIT:
        task["text"] += " in " + call.params["inputResponses"]["q"]["content"]["colour"]
    task["question"] = None
    return {}


def result(call: Exchange) -> Json:
    task = _find(call)
    call.state.wait_until(lambda: _status(call, task) != "working")
    return {**text(task["text"]), "_meta": {"io.modelcontextprotocol/related-task": {"taskId": task["id"]}}}


def cancel(call: Exchange) -> Json:
    task = _find(call)
    task["cancelled"] = True
    call.state.note("cancelled", task["text"])
    return {} if call.state.modern else _summary(call, task, "cancelled")


def _takes_task(call: Exchange) -> bool:
    return TASKS_EXTENSION in call.capabilities.get("extensions", {}) if call.state.modern else "task" in call.params


def _find(call: Exchange) -> Json:
    if call.params["taskId"] not in call.state.tasks:
        raise Refusal(INVALID_PARAMS, "Unknown task")
    return call.state.tasks[call.params["taskId"]]


def _status(call: Exchange, task: Json) -> str:
    if task.get("cancelled"):
        return "cancelled"
    if task["question"]:
        return "input_required"
    return "completed" if call.state.is_open("gate") else "working"


def _summary(call: Exchange, task: Json, status: str) -> Json:
    timing = {"ttlMs": 60000, "pollIntervalMs": 20} if call.state.modern else {"ttl": 60000, "pollInterval": 20}
    return {"taskId": task["id"], "status": status, "createdAt": MOMENT, "lastUpdatedAt": MOMENT, **timing}
