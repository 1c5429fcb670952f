"""A way from a client through the gateway to one scripted server."""

from dataclasses import dataclass, replace
from typing import Any

from support.client import Client
from support.gateway import Gateway
from support.protocol import Json
from support.scripted.script import Script
from support.upstream import Upstream


@dataclass
class Route:
    gateway: Gateway
    client_era: str
    client_transport: str
    script: Script

    def add_server(self, name: str = "one", quirks: Json | None = None, **settings: Any) -> Upstream:
        return self.gateway.add_scripted(name, replace(self.script, **(quirks or {})), **settings)

    def connect(self, capabilities: Json | None = None) -> Client:
        return self.gateway.connect(self.client_transport, self.client_era, capabilities=capabilities)

    def open(self, **settings: Any) -> tuple[Client, Upstream]:
        server = self.add_server(**settings)
        return self.connect(), server
