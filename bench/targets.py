"""What Counterfoil must reach. Speeds are ratios within one run, as machines and moments differ."""

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from . import loads
from .loads import HANDSHAKE, STATELESS, Load, Route
from .results import Results

Formula = Callable[[Results], float]
COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Bound:
    comparison: Literal["at least", "at most", "under"]
    limit: float

    def holds(self, value: float) -> bool:
        return bool(COMPARISONS[self.comparison](value, self.limit))


@dataclass(frozen=True)
class Target:
    title: str
    formula: Formula
    # Without one, the figure is only reported.
    bound: Bound | None = None
    unit: str = ""


def evaluate(results: Results) -> list[tuple[Target, float]]:
    """The value of each target whose figures this run measured."""
    values = []
    for target in TARGETS:
        with suppress(KeyError):
            values.append((target, target.formula(results)))
    return values


def _relative(figure: str, load: Load, route: Route = Route.READ_ONLY, to: Route = Route.NGINX) -> Formula:
    return lambda results: results.median(load, route, figure) / results.median(load, to, figure)


def _own_p50(load: Load) -> Formula:
    return lambda results: results.median(load, Route.GATEWAY, "p50_us")


def _one_caller_p50(results: Results) -> float:
    nginx = results.median(loads.HTTP_1, Route.NGINX, "p50_us")
    flush = results.median(loads.FLUSH, Route.DISK, "p50_us")
    return results.median(loads.HTTP_1, Route.READ_ONLY, "p50_us") / (2 * nginx + flush)


def _one_caller_tail(results: Results) -> float:
    p99, p50 = (results.median(loads.HTTP_1, Route.READ_ONLY, figure) for figure in ("p99_us", "p50_us"))
    return p99 / p50


def _http_to_stdio_rate(results: Results) -> float:
    nginx = results.median(loads.HTTP_32, Route.NGINX, "calls_per_s")
    return results.median(loads.HTTP_STDIO_32, Route.READ_ONLY, "calls_per_s") / nginx


def _cycles_over_writes(results: Results) -> float:
    writes = results.median(loads.HTTP_32, Route.OTHER, "calls_per_s")
    return results.median(loads.HANDOFFS, Route.GATEWAY, "calls_per_s") / writes


def _added_to_start(results: Results) -> float:
    protected, bare = (
        results.median(loads.START, route, "p50_us") for route in (Route.GATEWAY, Route.UNPROTECTED)
    )
    return (protected - bare) / 1000


def _worse_tool(figure: str, divisor: float) -> Formula:
    routes = (Route.READ_ONLY, Route.OTHER)
    return lambda results: max(results.median(loads.HTTP_32, route, figure) for route in routes) / divisor


TARGETS = (
    *(
        Target(
            f"Rate over nginx's, 32 callers, {era}, {tool}",
            _relative("calls_per_s", load, route),
            Bound("at least", share),
        )
        for era, load in ((HANDSHAKE, loads.HTTP_32), (STATELESS, loads.HTTP_32_STATELESS))
        for tool, route, share in (
            ("read_only tool", Route.READ_ONLY, 0.30),
            ("other tool", Route.OTHER, 0.25),
        )
    ),
    Target("p50 over (twice nginx's, plus one flush), 1 caller", _one_caller_p50, Bound("at most", 1)),
    Target("p50 over nginx's, 1 MB", _relative("p50_us", loads.HTTP_1MB), Bound("at most", 2.5)),
    Target("Peak memory, 32 callers", _worse_tool("peak_rss_kib", 1024), Bound("under", 25), "MiB"),
    Target("Stored for a 256 B call", _worse_tool("stored_bytes_per_call", 1000), Bound("under", 2), "KB"),
    Target(
        "Warm list of 5,000 tools from 50 servers",
        lambda results: results.median(loads.LIST, Route.GATEWAY, "p50_us") / 1000,
        Bound("under", 20),
        "ms",
    ),
    Target(
        "First list of 20 pinned servers",
        lambda results: results.median(loads.FIRST_LIST, Route.GATEWAY, "p50_us") / 1000,
        Bound("under", 50),
        "ms",
    ),
    Target("Added to a warm start by verifying and confining", _added_to_start, Bound("under", 100), "ms"),
    Target(
        "Warm start by npx -y over ours",
        _relative("p50_us", loads.START, Route.NPX, to=Route.GATEWAY),
        Bound("at least", 2),
    ),
    *(
        Target(load.title, _own_p50(load), Bound("under", limit), "µs")
        for load, limit in ((loads.DECIDE_100, 5), (loads.DECIDE_10K, 20))
    ),
    Target(
        "A plugin's p50 over an MCP stdio server's, 1 in flight",
        _relative("p50_us", loads.STDIO_1, Route.PLUGIN, to=Route.READ_ONLY),
        Bound("at most", 1.1),
    ),
    Target(
        "A plugin's rate over an MCP stdio server's, 32 in flight",
        _relative("calls_per_s", loads.STDIO_32, Route.PLUGIN, to=Route.READ_ONLY),
        Bound("at least", 0.9),
    ),
    Target(
        "16 MiB over MCP stdio, over the same to a plugin",
        _relative("p50_us", loads.HOP, to=Route.PLUGIN),
        Bound("at least", 2),
    ),
    Target(
        "A hung plugin is noticed after its grace, at worst",
        lambda results: results.median(loads.HANG, Route.PLUGIN, "p99_us") / 1000,
        Bound("under", 100),
        "ms",
    ),
    *(
        Target(
            f"{edge} over MCP, {title}",
            _relative(figure, load, route, to=Route.READ_ONLY),
            Bound("at most", 1.2),
        )
        for route, edge in loads.EDGES.items()
        for title, figure, load in (
            ("p50 for 1 caller", "p50_us", loads.HTTP_1),
            ("CPU for a call, 32 callers", "cpu_us_per_call", loads.HTTP_32),
        )
    ),
    Target("Handoff cycles over write calls, 32 clients", _cycles_over_writes, Bound("at least", 0.25)),
    Target(
        "Handoff cycles with a million settled, over none",
        _relative("calls_per_s", loads.HANDOFFS, Route.SETTLED, to=Route.GATEWAY),
        Bound("at least", 1),
    ),
    Target(
        "Handoff cycles over Redis Streams'",
        _relative("calls_per_s", loads.HANDOFFS, Route.GATEWAY, to=Route.REDIS),
    ),
    Target("p99 over p50, 1 caller", _one_caller_tail),
    Target("HTTP to stdio rate over nginx's HTTP to HTTP, 32 callers", _http_to_stdio_rate),
    Target("stdio rate over direct, 32 in flight", _relative("calls_per_s", loads.STDIO_32, to=Route.DIRECT)),
)
