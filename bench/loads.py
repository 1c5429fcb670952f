"""What is measured, and along which routes."""

from dataclasses import dataclass
from enum import Enum

HANDSHAKE = "2025-11-25"
STATELESS = "2026-07-28"
PATHS = ("direct", "nginx", "redis", "counterfoil")


class Route(Enum):
    DIRECT = "direct"
    NGINX = "nginx"
    GATEWAY = "counterfoil"
    READ_ONLY = "counterfoil, read_only tool"
    OTHER = "counterfoil, other tool"
    PLUGIN = "counterfoil, plugin"
    OPENAI = "counterfoil, openai"
    OPENAI_CHAT = "counterfoil, openai-chat"
    ANTHROPIC = "counterfoil, anthropic"
    A2A = "counterfoil, a2a"
    SETTLED = "counterfoil, a million settled"
    REDIS = "redis, appendfsync always"
    NPX = "direct, npx -y"
    UNPROTECTED = "counterfoil, not pinned or confined"
    DISK = "disk"

    @property
    def path(self) -> str:
        return self.value.partition(",")[0]

    @property
    def tool(self) -> str:
        return "write" if self is Route.OTHER else "echo"


# The edges besides MCP. Each calls the read_only tool.
EDGES = {
    route: route.value.partition(", ")[2]
    for route in (Route.OPENAI, Route.OPENAI_CHAT, Route.ANTHROPIC, Route.A2A)
}


class Transport(Enum):
    HTTP = "HTTP"
    STDIO = "stdio"


@dataclass(frozen=True)
class Calls:
    callers: int
    text_bytes: int = 256
    protocol: str = HANDSHAKE
    client: Transport = Transport.HTTP
    upstream: Transport = Transport.HTTP


@dataclass(frozen=True)
class Cycles:
    """A task of 256 B sent, taken and acknowledged, each durably. One cycle counts as one call."""

    callers: int


@dataclass(frozen=True)
class Hop:
    """One call between the gateway and its server, with a text of this size each way."""

    text_bytes: int


@dataclass(frozen=True)
class Hang:
    """From stopping a plugin's process to the failure of its call, less its heartbeat grace."""


@dataclass(frozen=True)
class Listing:
    tools: int
    servers: int


@dataclass(frozen=True)
class OneShot:
    """The whole of one `counterfoil call`: starting, starting a stdio server, calling and exiting."""


@dataclass(frozen=True)
class Start:
    """A warm start of the reference filesystem server, up to the answer to its first call."""


@dataclass(frozen=True)
class FirstList:
    """From starting `serve` to the answer to its first `tools/list`, with every server pinned."""

    tools: int
    servers: int


@dataclass(frozen=True)
class Decide:
    """The pure decision, with a cached three-link token."""

    rules: int


@dataclass(frozen=True)
class Flush:
    """The least that a durable receipt can cost on this disk."""


@dataclass(frozen=True)
class Load:
    name: str
    title: str
    work: Calls | Cycles | Hop | Hang | Listing | OneShot | Start | FirstList | Decide | Flush
    routes: tuple[Route, ...]


@dataclass(frozen=True)
class Trial:
    load: Load
    route: Route


# Only Counterfoil tells the two tools apart, so the others are measured with one.
EVERY_ROUTE = (Route.DIRECT, Route.NGINX, Route.READ_ONLY, Route.OTHER)

HTTP_32 = Load("http-32", f"HTTP to HTTP, 32 callers, {HANDSHAKE}", Calls(32), (*EVERY_ROUTE, *EDGES))
HTTP_32_STATELESS = Load(
    "http-32-stateless", f"HTTP to HTTP, 32 callers, {STATELESS}", Calls(32, protocol=STATELESS), EVERY_ROUTE
)
HTTP_1 = Load("http-1", "HTTP to HTTP, 1 caller", Calls(1), (*EVERY_ROUTE, *EDGES))
HTTP_1MB = Load(
    "http-1mb",
    "HTTP to HTTP, 1 caller, 1 MB",
    Calls(1, text_bytes=1_000_000),
    (Route.DIRECT, Route.NGINX, Route.READ_ONLY),
)
HTTP_STDIO_32 = Load(
    "http-stdio-32", "HTTP to stdio, 32 callers", Calls(32, upstream=Transport.STDIO), (Route.READ_ONLY,)
)
STDIO_32 = Load(
    "stdio-32",
    "stdio to stdio, 32 in flight",
    Calls(32, client=Transport.STDIO, upstream=Transport.STDIO),
    (Route.DIRECT, Route.READ_ONLY, Route.PLUGIN),
)
STDIO_1 = Load(
    "stdio-1",
    "stdio to stdio, 1 in flight",
    Calls(1, client=Transport.STDIO, upstream=Transport.STDIO),
    (Route.DIRECT, Route.READ_ONLY, Route.PLUGIN),
)
HANDOFFS = Load(
    "handoffs", "Send, take and ack, 32 clients", Cycles(32), (Route.GATEWAY, Route.SETTLED, Route.REDIS)
)
HOP = Load("hop", "Gateway to tool and back, 16 MiB", Hop(16 << 20), (Route.READ_ONLY, Route.PLUGIN))
HANG = Load("hang", "Noticing a hung plugin, past its grace", Hang(), (Route.PLUGIN,))
LIST = Load(
    "list",
    "Warm list of 5,000 tools",
    Listing(tools=5000, servers=50),
    (Route.DIRECT, Route.NGINX, Route.GATEWAY),
)
ONE_SHOT = Load("one-shot", "One-shot `counterfoil call`", OneShot(), (Route.READ_ONLY,))
START = Load(
    "start",
    "Warm start of the filesystem server",
    Start(),
    (Route.DIRECT, Route.NPX, Route.UNPROTECTED, Route.GATEWAY),
)
FIRST_LIST = Load(
    "first-list", "First list of 20 pinned servers", FirstList(tools=400, servers=20), (Route.GATEWAY,)
)
DECIDE_100 = Load("decide-100", "Decision, 100 rules", Decide(100), (Route.GATEWAY,))
DECIDE_10K = Load("decide-10k", "Decision, 10,000 rules", Decide(10_000), (Route.GATEWAY,))
FLUSH = Load("flush", "Bare write and `fdatasync`", Flush(), (Route.DISK,))

LOADS = (
    HTTP_32,
    HANDOFFS,
    HTTP_32_STATELESS,
    HTTP_1,
    FLUSH,
    HTTP_1MB,
    HTTP_STDIO_32,
    STDIO_32,
    STDIO_1,
    HOP,
    HANG,
    LIST,
    ONE_SHOT,
    START,
    FIRST_LIST,
    DECIDE_100,
    DECIDE_10K,
)
