"""Runs one trial. Each gets new processes and an empty store, so that its footprint is its own."""

import json
import statistics
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import handoffs, nginx
from .gateway import AGENT, Gateway, Plugin, Upstream
from .hangs import measure_hangs
from .loads import (
    EDGES,
    Calls,
    Cycles,
    Decide,
    FirstList,
    Flush,
    Hang,
    Hop,
    Listing,
    OneShot,
    Route,
    Start,
    Transport,
    Trial,
)
from .processes import LOOPBACK, BenchError, Command, Environment, Server, free_port, output_of, serving
from .results import Sample
from .starts import measure_first_list, measure_starts

# Time ends a load first; this only bounds it.
MAX_CALLS = 5_000_000
LISTS = 15
ONE_SHOT_CALLS = 9
# `echo` and `write`, which every server lists.
BUILT_IN_TOOLS = 2


@dataclass(frozen=True)
class Rig:
    mcpload: Path
    counterfoil: Path
    nginx: str | None
    seconds: float

    def require(self, paths: set[str]) -> None:
        if "nginx" in paths and self.nginx is None:
            raise BenchError(nginx.INSTALL_HINT)
        for program in [self.mcpload, self.counterfoil] if "counterfoil" in paths else [self.mcpload]:
            if not program.is_file():
                raise BenchError(f"{program} is not built; run scripts/bench without --no-build")

    def tool_server(self, tools: int = BUILT_IN_TOOLS) -> Command:
        return [self.mcpload, "serve", "--tools", str(tools - BUILT_IN_TOOLS)]

    def local_upstream(self, route: Route) -> Upstream:
        return Plugin([self.mcpload, "plugin"]) if route is Route.PLUGIN else self.tool_server()

    def example(self, name: str, arguments: Command, environment: Environment = None) -> Sample:
        program = self.counterfoil.with_name("examples") / name
        return dict(json.loads(output_of(name, [program, *arguments], environment)))

    def report(self, subcommand: str, arguments: Command, environment: Environment = None) -> Sample:
        output = output_of(f"mcpload {subcommand}", [self.mcpload, subcommand, *arguments], environment)
        return {name: value for name, value in json.loads(output).items() if value is not None}


def measure(trial: Trial, rig: Rig, folder: Path) -> Sample:
    match trial.load.work:
        case Calls() as calls if trial.route.path == "counterfoil":
            return _gateway_calls(calls, trial.route, rig, folder)
        case Calls() as calls:
            return _baseline_calls(calls, trial.route, rig, folder)
        case Cycles(callers):
            return _cycles(callers, trial.route, rig, folder)
        case Listing() as listing:
            return _listing(listing, trial.route, rig, folder)
        case OneShot():
            return _one_shot(rig, folder)
        case Start():
            return measure_starts(trial.route, rig.counterfoil, folder)
        case FirstList(tools, servers):
            command = rig.tool_server(tools // servers)
            return measure_first_list(
                Gateway(rig.counterfoil, folder, {f"load{n}": command for n in range(servers)}), tools
            )
        case Decide(rules):
            return rig.example("decide", [str(rules)])
        case Hop(text_bytes):
            gateway = Gateway(rig.counterfoil, folder, {"load": rig.local_upstream(trial.route)})
            return rig.example("hop", [gateway.config, str(text_bytes)], gateway.environment)
        case Hang():
            return measure_hangs(rig.counterfoil, rig.mcpload, folder)
        case Flush():
            return rig.report("flush", [folder])


def _baseline_calls(calls: Calls, route: Route, rig: Rig, folder: Path) -> Sample:
    load = _drive_arguments(calls, route.tool, rig)
    if calls.client is Transport.STDIO:
        sample = rig.report("drive", [*load, "--", *rig.tool_server()])
        # These are the tool server's, and the report gives only a go-between's.
        return {
            name: value for name, value in sample.items() if name not in ("cpu_us_per_call", "peak_rss_kib")
        }
    with _baseline_server(route, rig, folder, BUILT_IN_TOOLS) as server:
        watched = _watching(server) if route is Route.NGINX else []
        return rig.report("drive", [*load, "--url", server.url, *watched])


def _gateway_calls(calls: Calls, route: Route, rig: Rig, folder: Path) -> Sample:
    load = _drive_arguments(calls, f"load__{route.tool}", rig)
    with ExitStack() as running:
        upstream = rig.local_upstream(route)
        if calls.upstream is Transport.HTTP:
            upstream = running.enter_context(_http_tool_server(rig, folder, BUILT_IN_TOOLS)).url
        gateway = Gateway(rig.counterfoil, folder, {"load": upstream})
        if calls.client is Transport.STDIO:
            sample = rig.report("drive", [*load, "--", *gateway.stdio_command()], gateway.environment)
        else:
            token = gateway.issue_token()
            server = running.enter_context(gateway.serving_http())
            sample = rig.report("drive", [*load, *_signed_in(server, token, route), *_watching(server)])
    made = int(sample["calls"] + sample["warmup_calls"])
    stored = gateway.stored_bytes()
    gateway.check_log(made)
    return {**sample, "stored_bytes_per_call": stored / made, "receipts": made}


def _cycles(callers: int, route: Route, rig: Rig, folder: Path) -> Sample:
    load = _drive_arguments(Calls(callers), AGENT, rig)
    if route is Route.REDIS:
        with handoffs.redis(folder) as server:
            url = f"redis://{LOOPBACK}:{server.port}"
            return rig.report("drive", [*load, "--url", url, *_watching(server)])
    gateway = Gateway(rig.counterfoil, folder, {}, hands_off=True)
    if route is Route.SETTLED:
        handoffs.multiply_settled(gateway.settle_one())
    token, before = gateway.issue_token(), gateway.stored_bytes()
    with gateway.serving_http() as server:
        target = [
            "--url",
            server.url.replace("/mcp", "/v1/handoffs"),
            "--header",
            f"Authorization: Bearer {token}",
        ]
        sample = rig.report("drive", [*load, *target, *_watching(server)])
    made, stored = int(sample["calls"] + sample["warmup_calls"]), gateway.stored_bytes() - before
    gateway.check_log(3 * made)
    return {**sample, "stored_bytes_per_call": stored / made, "receipts": 3 * made}


def _listing(listing: Listing, route: Route, rig: Rig, folder: Path) -> Sample:
    load = ["--expect-tools", str(listing.tools), "--lists", str(LISTS)]
    if route.path != "counterfoil":
        # Neither can merge lists, so one server has all the tools.
        with _baseline_server(route, rig, folder, listing.tools) as server:
            return rig.report("list", [*load, "--url", server.url])
    command = rig.tool_server(listing.tools // listing.servers)
    gateway = Gateway(rig.counterfoil, folder, {f"load{n}": command for n in range(listing.servers)})
    token = gateway.issue_token()
    with gateway.serving_http() as server:
        return rig.report("list", [*load, *_signed_in(server, token)])


def _one_shot(rig: Rig, folder: Path) -> Sample:
    gateway = Gateway(rig.counterfoil, folder, {"load": rig.tool_server()})
    token = gateway.issue_token()

    def timed_call(number: int) -> float:
        started = time.perf_counter()
        gateway.call("load__echo", f"call {number} ".ljust(256, "x"), token)
        return time.perf_counter() - started

    # The first call pays for setting up the store.
    _, *seconds = [timed_call(number) for number in range(1 + ONE_SHOT_CALLS)]
    gateway.check_log(1 + ONE_SHOT_CALLS)
    return {"p50_us": statistics.median(seconds) * 1e6, "receipts": 1 + ONE_SHOT_CALLS}


@contextmanager
def _baseline_server(route: Route, rig: Rig, folder: Path, tools: int) -> Iterator[Server]:
    with _http_tool_server(rig, folder, tools) as upstream:
        if route is Route.DIRECT:
            yield upstream
            return
        assert rig.nginx is not None
        with nginx.in_front_of(upstream, rig.nginx, folder) as proxy:
            yield proxy


def _http_tool_server(rig: Rig, folder: Path, tools: int) -> AbstractContextManager[Server]:
    port = free_port()
    return serving([*rig.tool_server(tools), "--http", f"{LOOPBACK}:{port}"], port, folder / "mcpload.log")


def _drive_arguments(calls: Calls, tool: str, rig: Rig) -> list[str]:
    settings = {
        "tool": tool,
        "concurrency": calls.callers,
        "bytes": calls.text_bytes,
        "protocol": calls.protocol,
        "calls": MAX_CALLS,
        "max-seconds": rig.seconds,
    }
    return [f"--{name}={value}" for name, value in settings.items()]


def _signed_in(server: Server, token: str, route: Route = Route.GATEWAY) -> list[str]:
    options = ["--header", f"Authorization: Bearer {token}"]
    if route not in EDGES:
        return ["--url", server.url, *options]
    path = "/a2a/tools" if route is Route.A2A else f"/v1/{EDGES[route]}/calls"
    options += ["--header", "A2A-Version: 1.0"] if route is Route.A2A else []
    return ["--url", server.url.replace("/mcp", path), "--edge", EDGES[route], *options]


def _watching(server: Server) -> list[str]:
    return ["--pid", str(server.process.pid)]
