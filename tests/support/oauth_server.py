"""An authorization server and an MCP server that needs its tokens, both made of the Python SDK's handlers.

They run on threads of the test's own process, so a test changes them and reads their state directly.
"""

import asyncio
import secrets
import socket
import threading
import time
from typing import Any

import uvicorn
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import AuthenticationError, ClientAuthenticator
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.routes import build_metadata
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyHttpUrl
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from support.protocol import Json
from support.waiting import PATIENCE, until

SCOPES = ["read", "write"]
AUTHORITY_METADATA = "/.well-known/oauth-authorization-server"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource/mcp"


class Site:
    """A loopback HTTP server that notes its requests."""

    def __init__(self) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.requests: list[Request] = []
        self.overrides: dict[str, ASGIApp] = {}
        """What answers a path in place of the app."""

    def start(self, app: ASGIApp) -> None:
        async def front(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                self.requests.append(Request(scope))
            await self.overrides.get(scope.get("path", ""), app)(scope, receive, send)

        self.app = app
        self._server = uvicorn.Server(uvicorn.Config(front, log_config=None, timeout_graceful_shutdown=1))
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)
        self._thread.start()
        until(lambda: self._server.started, f"a server at {self.origin}")

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(PATIENCE)

    def paths(self) -> list[str]:
        return [request.url.path for request in self.requests]


class Authority(Site, OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    """Consents at once. Codes and refresh tokens work once, and every request must name its resource."""

    def __init__(self) -> None:
        super().__init__()
        self.lifetime = 3600
        self.reply_changes: dict[str, str | None] = {}
        """Parameters to replace, or with None to drop, in the redirect to the client."""
        self.answering = threading.Event()
        """While this is clear, token requests take effect but their answers are held back."""
        self.answering.set()
        self.grants: list[str] = []
        """The grant type of each token request, good or bad."""
        self.issued: list[str] = []
        self.clients: dict[str, OAuthClientInformationFull] = {}
        self.access_tokens: dict[str, AccessToken] = {}
        self.refresh_tokens: dict[str, RefreshToken] = {}
        self._codes: dict[str, AuthorizationCode] = {}
        self._authenticator = ClientAuthenticator(self)

        registration = ClientRegistrationOptions(enabled=True, valid_scopes=SCOPES)
        metadata = build_metadata(AnyHttpUrl(self.origin), None, registration, RevocationOptions(enabled=True))
        self.metadata: Json = metadata.model_dump(mode="json", exclude_none=True)
        self.metadata["authorization_response_iss_parameter_supported"] = True
        routes = [
            Route(AUTHORITY_METADATA, lambda _: JSONResponse(self.metadata)),
            Route("/authorize", AuthorizationHandler(self).handle),
            Route("/register", RegistrationHandler(self, registration).handle, methods=["POST"]),
            Route("/revoke", RevocationHandler(self, self._authenticator).handle, methods=["POST"]),
            Route("/token", self._token, methods=["POST"]),
        ]
        self.start(Starlette(routes=routes))

    @property
    def issuer(self) -> str:
        return str(self.metadata["issuer"])

    def add_client(self, client_id: str, **fields: Any) -> None:
        usual = {"grant_types": ["authorization_code", "refresh_token"], "token_endpoint_auth_method": "none"}
        client = {"client_id": client_id, "scope": " ".join(SCOPES), "redirect_uris": None, **usual, **fields}
        self.clients[client_id] = OAuthClientInformationFull.model_validate(client)

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        return self.clients.get(client_id)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        if not params.resource or not params.state:
            raise AuthorizeError("invalid_request", "resource and state are required")
        code = secrets.token_urlsafe()
        self._codes[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            scopes=params.scopes or [],
            expires_at=time.time() + 60,
            **params.model_dump(exclude={"state", "scopes"}),
        )
        reply = {"code": code, "state": params.state, "iss": self.issuer, **self.reply_changes}
        return construct_redirect_uri(str(params.redirect_uri), **reply)

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> AuthorizationCode | None:
        return self._codes.pop(authorization_code, None)

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return self._issue(client, authorization_code.scopes, authorization_code.resource)

    async def load_refresh_token(self, client: OAuthClientInformationFull, refresh_token: str) -> RefreshToken | None:
        return self.refresh_tokens.get(refresh_token)

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        del self.refresh_tokens[refresh_token.token]
        return self._issue(client, scopes, refresh_token.resource)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access_tokens.get(token)

    async def verify_token(self, token: str) -> AccessToken | None:
        return self.access_tokens.get(token)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        self.access_tokens = {k: v for k, v in self.access_tokens.items() if v.client_id != token.client_id}
        self.refresh_tokens = {k: v for k, v in self.refresh_tokens.items() if v.client_id != token.client_id}

    async def _token(self, request: Request) -> Response:
        form = await request.form()
        self.grants.append(str(form["grant_type"]))
        response: Response
        if "resource" not in form:
            response = JSONResponse({"error": "invalid_target"}, 400)
        elif form["grant_type"] == "client_credentials":
            response = await self._client_credentials(request, str(form.get("scope", "")), str(form["resource"]))
        else:
            response = await TokenHandler(self, self._authenticator).handle(request)
        await asyncio.to_thread(self.answering.wait, PATIENCE)
        return response

    async def _client_credentials(self, request: Request, scope: str, resource: str) -> Response:
        """The SDK's token handler lacks this grant."""
        try:
            client = await self._authenticator.authenticate_request(request)
        except AuthenticationError:
            return JSONResponse({"error": "invalid_client"}, 401)
        if not set(scope.split()) <= set((client.scope or "").split()):
            return JSONResponse({"error": "invalid_scope"}, 400)
        return JSONResponse(self._issue(client, scope.split(), resource).model_dump(exclude_none=True))

    def _issue(self, client: OAuthClientInformationFull, scopes: list[str], resource: str | None) -> OAuthToken:
        terms: Json = {"client_id": client.client_id, "scopes": scopes, "resource": resource}
        access, refresh = secrets.token_urlsafe(), None
        self.access_tokens[access] = AccessToken(token=access, expires_at=int(time.time()) + self.lifetime, **terms)
        if "refresh_token" in client.grant_types:
            refresh = secrets.token_urlsafe()
            self.refresh_tokens[refresh] = RefreshToken(token=refresh, **terms)
        self.issued += filter(None, [access, refresh])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)


class ProtectedServer(Site):
    """Has one tool, `echo`, and takes only tokens that `authority` issued for this server."""

    def __init__(self, authority: Authority) -> None:
        super().__init__()
        self.url = f"{self.origin}/mcp"
        settings = AuthSettings(
            issuer_url=AnyHttpUrl(authority.issuer),
            resource_server_url=AnyHttpUrl(self.url),
            required_scopes=["read"],
            validate_token_resource=True,
        )
        assert settings.required_scopes
        self.required_scopes = settings.required_scopes
        """A scope added here is demanded at once, but not advertised."""
        server: MCPServer[None] = MCPServer("protected", token_verifier=authority, auth=settings, log_level="ERROR")

        @server.tool()
        async def echo(text: str) -> str:
            return text

        self.start(server.streamable_http_app())

    def describe(self, **changes: Any) -> None:
        self.overrides[RESOURCE_METADATA] = JSONResponse({"resource": self.url, **changes})

    def tokens_seen(self) -> set[str]:
        headers = (request.headers.get("authorization") for request in self.requests)
        return {header.removeprefix("Bearer ") for header in headers if header}
