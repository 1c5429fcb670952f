"""An A2A agent built on the official SDK. Its arguments are a folder of its own, and whether it streams."""

import asyncio
import json
import socket
import sys
from pathlib import Path
from typing import Any

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette

FOLDER = Path(sys.argv[1])


def note(**event: Any) -> None:
    with (FOLDER / "seen").open("a") as file:
        file.write(json.dumps(event) + "\n")


class Scripted(AgentExecutor):
    """Does what the first word of a message says, and otherwise repeats it."""

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        text, headers = context.get_user_input(), context.call_context.state["headers"]
        note(text=text, context=context.context_id, headers=headers, metadata=context.metadata)
        verb, *words = text.split(" ")
        if verb == "chat":
            return await event_queue.enqueue_event(new_text_message("just a message"))
        assert context.message and context.task_id and context.context_id
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if verb == "ask":
            return await task.requires_input(task.new_agent_message([Part(text="Which city?")]))
        if verb == "fail":
            return await task.failed(task.new_agent_message([Part(text="No seats are left.")]))
        if verb == "redraft":
            await task.add_artifact([Part(text="a first try")], "answer")
        for place, word in enumerate(words if verb == "stream" else [text]):
            while word == "wait" and not (FOLDER / "gate").exists():
                await asyncio.sleep(0.01)
            await task.add_artifact([Part(text=word)], "answer", append=place > 0)
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        note(cancelled=context.task_id)
        await TaskUpdater(event_queue, context.task_id or "", context.context_id or "").cancel()


async def as_it_is_now(card: AgentCard) -> AgentCard:
    changed = FOLDER / "version"
    card.version = changed.read_text() if changed.exists() else "1"
    return card


CARD = AgentCard(
    name="Travel",
    description="Books trips.",
    # Nothing listens there, so a call that follows the card fails.
    supported_interfaces=[
        AgentInterface(url="http://127.0.0.1:1/", protocol_binding="JSONRPC", protocol_version="1.0")
    ],
    capabilities=AgentCapabilities(streaming=sys.argv[2] == "streams"),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[AgentSkill(id="book", name="Book", description="Books a flight.", tags=["travel"])],
)
handler = DefaultRequestHandler(Scripted(), InMemoryTaskStore(), CARD)
routes = [*create_agent_card_routes(CARD, as_it_is_now), *create_jsonrpc_routes(handler, "/rpc")]
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="error")).run([listener])
