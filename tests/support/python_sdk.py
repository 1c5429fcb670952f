"""Runs a job with the official Python client."""

import asyncio
import sys
from contextlib import AsyncExitStack

import httpx2
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from support.protocol import MODERN
from support.sdk_job import Job, Report, Step
from support.waiting import PATIENCE

MOST_LISTINGS = 100


def run_with_python(job: Job) -> Report:
    return asyncio.run(_run(job))


async def _run(job: Job) -> Report:
    async with AsyncExitStack() as stack:
        if job.url:
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=job.headers, timeout=PATIENCE))
            transport = streamable_http_client(job.url, http_client=http)
        else:
            server = StdioServerParameters(command=job.command[0], args=job.command[1:], env=job.env)
            transport = stdio_client(server, errlog=sys.stderr)
        client = Client(
            transport,
            mode="auto" if job.era == MODERN else "legacy",
            read_timeout_seconds=PATIENCE,
            elicitation_callback=_elicit,
            sampling_callback=_sample,
        )
        await stack.enter_async_context(client)
        report = Report(client.protocol_version, await _tool_names(client), [], 0)
        for step in job.steps:
            result = await _perform(client, step, report)
            report.results.append(result.model_dump(by_alias=True, exclude_none=True, mode="json"))
        return report


async def _tool_names(client: Client) -> list[str]:
    # A server that is slow to start joins the list later.
    for _ in range(MOST_LISTINGS):
        if tools := (await client.list_tools(cache_mode="refresh")).tools:
            break
        await asyncio.sleep(0.2)
    return [tool.name for tool in tools]


async def _perform(client: Client, step: Step, report: Report) -> types.Result:
    async def count_progress(progress: float, total: float | None, message: str | None) -> None:
        report.progress += 1

    match step.kind:
        case "tool":
            return await client.call_tool(step.name, step.arguments, progress_callback=count_progress)
        case "prompt":
            return await client.get_prompt(step.name, step.arguments)
        case "resource":
            return await client.read_resource(step.name)


async def _elicit(context: object, params: object) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def _sample(context: object, params: object) -> types.CreateMessageResult:
    return types.CreateMessageResult(role="assistant", content=types.TextContent(text="a sampled line"), model="stub")
