from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.agents import RemoteAgent  # noqa: E402
from support.gateway import Gateway  # noqa: E402
from support.jose import Signer  # noqa: E402
from support.protocol import LEGACY, MODERN  # noqa: E402
from support.route import Route  # noqa: E402
from support.scripted.script import Script  # noqa: E402

ERAS = {"old": LEGACY, "new": MODERN}

# Every pair of eras over both client transports, and over each remote transport that its server can speak.
ROUTES = [
    *(f"{client}.{transport}-{server}.stdio" for client in ERAS for transport in ("stdio", "http") for server in ERAS),
    *("old.http-old.http", "new.stdio-old.http", "old.stdio-new.http", "new.http-new.http"),
    *("old.stdio-old.sse", "new.http-old.sse"),
]


@pytest.fixture
def gateway(tmp_path: Path) -> Iterator[Gateway]:
    gateway = Gateway(tmp_path)
    yield gateway
    gateway.close()


@pytest.fixture
def new_key(gateway: Gateway) -> Callable[[str], tuple[str, Signer]]:
    """Makes a key with `key new`, and returns what that prints, with a stock library's view of it."""
    return lambda name: (gateway.line("key", "new", gateway.folder / name), Signer(gateway.folder / name))


@pytest.fixture
def add_agent(gateway: Gateway) -> Iterator[Callable[..., RemoteAgent]]:
    """Starts an agent that is built on the A2A SDK, as the server `travel`."""
    started = []

    def add(streams: bool = True) -> RemoteAgent:
        started.append(RemoteAgent(gateway.folder / "travel", streams))
        gateway.set_server("travel", agent=started[-1].url)
        return started[-1]

    yield add
    for agent in started:
        agent.stop()


@pytest.fixture(params=["stdio", "http"])
def transport(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture(params=ERAS)
def era(request: pytest.FixtureRequest) -> str:
    return ERAS[request.param]


@pytest.fixture(params=ERAS)
def server_era(request: pytest.FixtureRequest) -> str:
    return ERAS[request.param]


@pytest.fixture(params=ROUTES)
def route(request: pytest.FixtureRequest, gateway: Gateway) -> Route:
    (client_era, client_transport), (server_era, server_transport) = (
        end.split(".") for end in request.param.split("-")
    )
    return Route(gateway, ERAS[client_era], client_transport, Script(ERAS[server_era], server_transport))
