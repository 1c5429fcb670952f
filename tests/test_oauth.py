"""Signing in to a remote server, and staying signed in."""

import re
import socket
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response

from support.client import Client
from support.gateway import FAILED, Gateway
from support.oauth_server import AUTHORITY_METADATA, RESOURCE_METADATA, Authority, ProtectedServer
from support.protocol import MODERN, Json
from support.waiting import PATIENCE, until

ECHO = "remote__echo"
LOGIN_HINT = "counterfoil login remote"
SECRET = "a secret: 100% +/="


@pytest.fixture
def authority() -> Iterator[Authority]:
    authority = Authority()
    yield authority
    authority.answering.set()
    authority.stop()


@pytest.fixture
def other_authority() -> Iterator[Authority]:
    authority = Authority()
    yield authority
    authority.stop()


@pytest.fixture(autouse=True)
def remote(gateway: Gateway, authority: Authority) -> Iterator[ProtectedServer]:
    server = ProtectedServer(authority)
    gateway.set_server("remote", url=server.url)
    yield server
    gateway.stop()
    server.stop()


class Login:
    """A `login` that has shown its page and waits for the browser."""

    def __init__(self, gateway: Gateway) -> None:
        self.command = gateway.spawn("login", "remote", "--no-browser")
        self.page = until(self._shown, "the sign-in page")[0]
        self.asked = {name: values[0] for name, values in parse_qs(urlsplit(self.page).query).items()}

    def _shown(self) -> re.Match[str] | None:
        assert self.command.process.poll() is None, self.command.stderr
        return re.search(r"http://\S+/authorize\?\S+(?=\s)", self.command.stderr)

    def finish(self, status: int = 0) -> str:
        browse(self.page)
        assert self.command.process.wait(PATIENCE) == status, self.command.stderr
        return self.command.stderr


def browse(url: str) -> tuple[int, str]:
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE) as page:
            return page.status, page.read().decode()
    except HTTPError as page:
        return page.code, page.read().decode()


def refused_login(gateway: Gateway) -> str:
    return gateway.run("login", "remote", "--no-browser", status=FAILED).stderr


def assert_call_works(gateway: Gateway) -> None:
    assert "hello" in gateway.call(ECHO, {"text": "hello"}).stdout


def failed_call(gateway: Gateway) -> str:
    done = gateway.call(ECHO, {"text": "hello"}, status=FAILED)
    return done.stdout + done.stderr


def echoes(client: Client) -> bool:
    reply = client.call(ECHO, text="hello")
    return not reply.failed and reply.text == "hello"


def signed_in_client(gateway: Gateway) -> Client:
    Login(gateway).finish()
    client = gateway.connect()
    assert echoes(client)
    return client


def files_holding(gateway: Gateway, *texts: str) -> list[Path]:
    files = (path for path in gateway.folder.rglob("*") if path.is_file())
    return [file for file in files if any(text.encode() in file.read_bytes() for text in texts)]


def callback_settings() -> tuple[Json, list[str]]:
    """Settings with a free port, and the redirect URIs to register for them."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return {"callback_port": port}, [f"http://127.0.0.1:{port}/callback"]


def use_client_credentials(gateway: Gateway, authority: Authority, scope: str = "read write", **changes: str) -> None:
    authority.add_client(
        "robot",
        client_secret=SECRET,
        token_endpoint_auth_method="client_secret_basic",
        grant_types=["client_credentials"],
        scope=scope,
    )
    oauth = {"grant": "client_credentials", "client_id": "robot", "client_secret": SECRET, **changes}
    gateway.set_server("remote", oauth=oauth)


class TestLogin:
    def test_calls_work_after_a_login_with_no_settings(
        self, gateway: Gateway, authority: Authority, remote: ProtectedServer
    ) -> None:
        login = Login(gateway)
        login.finish()
        assert_call_works(gateway)
        assert (login.asked["resource"], login.asked["scope"]) == (remote.url, "read")
        assert authority.grants == ["authorization_code"]

    def test_without_a_login_the_error_names_the_fix(self, gateway: Gateway, authority: Authority) -> None:
        assert LOGIN_HINT in failed_call(gateway)
        assert not authority.requests

    def test_a_running_gateway_picks_up_a_login(self, gateway: Gateway) -> None:
        client = gateway.connect()
        assert LOGIN_HINT in client.call(ECHO, text="hello").complaint
        Login(gateway).finish()
        until(lambda: echoes(client), "a call to work")

    def test_logout_forgets_and_revokes(self, gateway: Gateway, authority: Authority) -> None:
        client = signed_in_client(gateway)
        gateway.run("logout", "remote")
        assert not files_holding(gateway, *authority.issued)
        assert not authority.refresh_tokens
        assert LOGIN_HINT in client.call(ECHO, text="hello").complaint

    def test_a_declined_login_says_so(self, gateway: Gateway, authority: Authority) -> None:
        authority.reply_changes = {"code": None, "error": "access_denied", "error_description": "no\x1b[2Jthanks"}
        assert "access_denied (no [2Jthanks)" in Login(gateway).finish(FAILED)

    def test_a_damaged_file_is_replaced_by_a_login(self, gateway: Gateway, authority: Authority) -> None:
        Login(gateway).finish()
        [file] = files_holding(gateway, *authority.issued)
        file.write_text("{")
        assert LOGIN_HINT in failed_call(gateway)
        Login(gateway).finish()
        assert_call_works(gateway)

    def test_loopback_bypasses_a_proxy(self, gateway: Gateway, other_authority: Authority) -> None:
        gateway.env |= {"HTTP_PROXY": other_authority.origin, "ALL_PROXY": other_authority.origin}
        Login(gateway).finish()
        assert_call_works(gateway)
        assert not other_authority.requests


class TestCallback:
    def test_strays_and_a_wrong_state_are_turned_away(self, gateway: Gateway, authority: Authority) -> None:
        login = Login(gateway)
        callback = urlsplit(login.asked["redirect_uri"])
        address = ("127.0.0.1", callback.port or 0)
        with socket.create_connection(address), socket.create_connection(address) as babbler:
            babbler.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
            assert browse(f"http://{callback.netloc}/favicon.ico")[0] == 400
            authority.reply_changes = {"state": "<b>wrong</b>"}
            status, page = browse(login.page)
            assert status == 400 and "wrong" not in page
            assert not authority.grants

            authority.reply_changes = {}
            login.finish()
        assert_call_works(gateway)

    @pytest.mark.parametrize("issuer", ["https://other.invalid", None])
    def test_a_wrong_or_missing_issuer_is_refused(
        self, gateway: Gateway, authority: Authority, issuer: str | None
    ) -> None:
        authority.reply_changes = {"iss": issuer}
        assert "does not show that it came from" in Login(gateway).finish(FAILED)
        assert not authority.grants

    def test_a_busy_port_names_the_setting(self, gateway: Gateway) -> None:
        with socket.create_server(("127.0.0.1", 0)) as busy:
            gateway.set_server("remote", oauth={"callback_port": busy.getsockname()[1]})
            assert "oauth.callback_port" in refused_login(gateway)


class TestRegistration:
    @pytest.mark.parametrize("method", ["none", "client_secret_basic", "client_secret_post"])
    def test_dynamic(self, gateway: Gateway, authority: Authority, method: str) -> None:
        authority.metadata["token_endpoint_auth_methods_supported"] = [method]
        Login(gateway).finish()
        authority.access_tokens.clear()
        assert_call_works(gateway)
        [client] = authority.clients.values()
        assert (client.token_endpoint_auth_method, client.application_type) == (method, "native")

    @pytest.mark.parametrize(
        ("method", "settings"),
        [
            ("none", {}),
            ("client_secret_basic", {"client_secret": SECRET}),
            ("client_secret_post", {"client_secret": SECRET, "client_auth": "client_secret_post"}),
        ],
    )
    def test_beforehand(self, gateway: Gateway, authority: Authority, method: str, settings: Json) -> None:
        port, uris = callback_settings()
        secret = settings.get("client_secret")
        authority.add_client("ours", redirect_uris=uris, client_secret=secret, token_endpoint_auth_method=method)
        gateway.set_server("remote", oauth={"client_id": "ours", **port, **settings})
        Login(gateway).finish()
        authority.access_tokens.clear()
        assert_call_works(gateway)
        assert "/register" not in authority.paths()

    @pytest.mark.parametrize("supported", [True, False])
    def test_by_metadata_document_where_supported(
        self, gateway: Gateway, authority: Authority, supported: bool
    ) -> None:
        document = "https://client.invalid/counterfoil.json"
        port, uris = callback_settings()
        authority.metadata["client_id_metadata_document_supported"] = supported
        authority.add_client(document, redirect_uris=uris)  # As if it had fetched the document.
        gateway.set_server("remote", oauth={"client_metadata_url": document, **port})
        login = Login(gateway)
        login.finish()
        assert_call_works(gateway)
        assert (login.asked["client_id"] == document) == supported

    def test_with_no_way_to_register_the_error_names_the_setting(self, gateway: Gateway, authority: Authority) -> None:
        del authority.metadata["registration_endpoint"]
        assert "oauth.client_id" in refused_login(gateway)


class TestDiscovery:
    def test_root_metadata_and_an_openid_tenant(
        self, gateway: Gateway, authority: Authority, remote: ProtectedServer
    ) -> None:
        authority.metadata["issuer"] = f"{authority.origin}/tenant"
        authority.overrides["/tenant/.well-known/openid-configuration"] = JSONResponse(authority.metadata)
        remote.overrides[RESOURCE_METADATA] = PlainTextResponse("<html>Welcome</html>")
        remote.overrides["/.well-known/oauth-protected-resource"] = JSONResponse(
            {"resource": remote.url, "authorization_servers": [authority.issuer], "scopes_supported": ["read"]}
        )
        Login(gateway).finish()
        assert_call_works(gateway)

    def test_the_fixed_paths_of_2025_03_26(
        self, gateway: Gateway, authority: Authority, remote: ProtectedServer
    ) -> None:
        remote.overrides = dict.fromkeys(["/authorize", "/token", "/register"], authority.app)
        remote.overrides[RESOURCE_METADATA] = Response(status_code=404)
        authority.reply_changes = {"iss": None}
        gateway.set_server("remote", oauth={"scopes": ["read"]})
        Login(gateway).finish()
        assert_call_works(gateway)

    def test_a_configured_issuer_is_chosen_or_missed(
        self, gateway: Gateway, authority: Authority, other_authority: Authority, remote: ProtectedServer
    ) -> None:
        gateway.set_server("remote", oauth={"issuer": authority.issuer, "scopes": ["read"]})
        remote.describe(authorization_servers=[other_authority.issuer])
        assert "oauth.issuer" in refused_login(gateway)
        remote.describe(authorization_servers=[other_authority.issuer, authority.issuer])
        Login(gateway).finish()
        assert not other_authority.requests

    def test_metadata_for_another_resource_is_refused(
        self, gateway: Gateway, authority: Authority, remote: ProtectedServer
    ) -> None:
        remote.describe(resource=f"{remote.origin}/other", authorization_servers=[authority.issuer])
        assert f"it describes {remote.origin}/other" in refused_login(gateway)
        assert not authority.requests

    @pytest.mark.parametrize(
        ("change", "complaint"),
        [
            ({"issuer": "https://other.invalid"}, "its issuer is https://other.invalid"),
            ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
            ({"code_challenge_methods_supported": None}, "PKCE"),
            ({"authorization_endpoint": "http://other.invalid/authorize"}, "needs https"),
            ({"padding": "x" * (2 << 20)}, "its answer is over"),
        ],
    )
    def test_unfit_metadata_is_refused(
        self, gateway: Gateway, authority: Authority, change: Json, complaint: str
    ) -> None:
        authority.metadata |= change
        assert complaint in refused_login(gateway)
        assert authority.paths() == [AUTHORITY_METADATA]


class TestRenewal:
    @pytest.mark.parametrize("cause", ["expiry", "rejection"])
    def test_many_calls_in_many_processes_refresh_once(
        self, gateway: Gateway, authority: Authority, cause: str
    ) -> None:
        clients = [signed_in_client(gateway), gateway.connect(), gateway.connect(era=MODERN)]
        if cause == "expiry":
            authority.lifetime = 2
            authority.access_tokens.clear()
        assert all(map(echoes, clients))
        authority.lifetime = 3600
        authority.grants.clear()
        authority.answering.clear()
        if cause == "expiry":
            time.sleep(2)
        else:
            authority.access_tokens.clear()

        calls = [(client, client.start_call(ECHO, text="hello")) for _ in range(8) for client in clients]
        until(lambda: authority.grants, "a refresh")
        time.sleep(0.5)  # Room for a second refresh to show itself.
        authority.answering.set()
        assert all(client.wait(call).text == "hello" for client, call in calls)
        assert authority.grants == ["refresh_token"]

    def test_an_expired_token_is_replaced_before_the_server_sees_it(
        self, gateway: Gateway, authority: Authority, remote: ProtectedServer
    ) -> None:
        authority.lifetime = 1
        Login(gateway).finish()
        [expired] = authority.access_tokens
        authority.lifetime = 3600
        time.sleep(1)
        assert_call_works(gateway)
        assert expired not in remote.tokens_seen()

    def test_a_cancelled_call_does_not_lose_the_new_refresh_token(self, gateway: Gateway, authority: Authority) -> None:
        client = signed_in_client(gateway)
        authority.answering.clear()
        authority.access_tokens.clear()
        call = client.start_call(ECHO, text="hello")
        until(lambda: "refresh_token" in authority.grants, "a refresh")
        client.cancel(call)
        gateway.logged(2)
        authority.answering.set()
        until(lambda: files_holding(gateway, *authority.refresh_tokens), "the new refresh token on disk")
        assert echoes(client)
        authority.access_tokens.clear()
        assert echoes(client)

    def test_an_outage_keeps_the_sign_in(self, gateway: Gateway, authority: Authority) -> None:
        client = signed_in_client(gateway)
        authority.access_tokens.clear()
        authority.overrides["/token"] = Response(status_code=503)
        assert "503" in client.call(ECHO, text="hello").complaint
        authority.overrides.clear()
        until(lambda: echoes(client), "a call to work")

    def test_a_token_that_is_due_serves_on_through_an_outage(self, gateway: Gateway, authority: Authority) -> None:
        Login(gateway).finish()
        [file] = files_holding(gateway, *authority.issued)
        file.write_text(re.sub(r'"renew_at": "[^"]+"', '"renew_at": "2000-01-01T00:00:00Z"', file.read_text()))
        authority.overrides["/token"] = Response(status_code=503)
        authority.requests.clear()
        client = gateway.connect()
        assert echoes(client) and echoes(client)
        assert authority.paths() == ["/token"]

    def test_a_revoked_sign_in_asks_for_a_login_and_is_tried_once(self, gateway: Gateway, authority: Authority) -> None:
        Login(gateway).finish()
        authority.access_tokens.clear()
        authority.refresh_tokens.clear()
        assert LOGIN_HINT in failed_call(gateway)
        assert LOGIN_HINT in failed_call(gateway)
        assert authority.grants.count("refresh_token") == 1


class TestScopes:
    def test_the_next_login_asks_for_what_was_lacking(
        self, gateway: Gateway, authority: Authority, remote: ProtectedServer
    ) -> None:
        client = signed_in_client(gateway)
        remote.required_scopes[:] = ["write"]
        assert LOGIN_HINT in client.call(ECHO, text="hello").complaint
        login = Login(gateway)
        login.finish()
        assert login.asked["scope"] == "read write"
        until(lambda: echoes(client), "a call to work")
        assert "refresh_token" not in authority.grants

    def test_configured_scopes_are_never_widened(self, gateway: Gateway, remote: ProtectedServer) -> None:
        gateway.set_server("remote", oauth={"scopes": ["read"]})
        Login(gateway).finish()
        remote.required_scopes.append("write")
        assert "oauth.scopes" in failed_call(gateway)
        assert Login(gateway).asked["scope"] == "read"


class TestClientCredentials:
    def test_need_no_login_and_are_used_again_when_rejected(self, gateway: Gateway, authority: Authority) -> None:
        use_client_credentials(gateway, authority)
        assert_call_works(gateway)
        assert_call_works(gateway)
        authority.access_tokens.clear()
        assert_call_works(gateway)
        assert authority.grants == ["client_credentials"] * 2
        assert files_holding(gateway, SECRET) == [gateway.config_file]

    def test_login_checks_them(self, gateway: Gateway, authority: Authority) -> None:
        use_client_credentials(gateway, authority, client_secret="mistyped")
        assert "invalid_client" in refused_login(gateway)
        use_client_credentials(gateway, authority)
        gateway.run("login", "remote", "--no-browser")

    def test_get_more_scopes_when_needed(self, gateway: Gateway, authority: Authority, remote: ProtectedServer) -> None:
        use_client_credentials(gateway, authority)
        assert_call_works(gateway)
        remote.required_scopes.append("write")
        assert_call_works(gateway)

    def test_a_refused_scope_is_not_asked_for_ever_after(
        self, gateway: Gateway, authority: Authority, remote: ProtectedServer
    ) -> None:
        use_client_credentials(gateway, authority, scope="read")
        assert_call_works(gateway)
        remote.required_scopes.append("write")
        assert "invalid_scope" in failed_call(gateway)
        remote.required_scopes.remove("write")
        authority.access_tokens.clear()
        assert_call_works(gateway)

    def test_do_not_follow_the_server_to_another_issuer(
        self, gateway: Gateway, authority: Authority, other_authority: Authority, remote: ProtectedServer
    ) -> None:
        use_client_credentials(gateway, authority)
        assert_call_works(gateway)
        remote.describe(authorization_servers=[other_authority.issuer])
        authority.access_tokens.clear()
        assert "oauth.issuer" in failed_call(gateway)
        assert not other_authority.grants


class TestSecrecy:
    def test_tokens_are_in_one_private_file(self, gateway: Gateway, authority: Authority) -> None:
        client = signed_in_client(gateway)
        authority.access_tokens.clear()
        assert echoes(client)
        [file] = files_holding(gateway, *authority.issued)
        assert stat.S_IMODE(file.parent.stat().st_mode) == 0o700
        assert {stat.S_IMODE(each.stat().st_mode) for each in file.parent.iterdir()} == {0o600}

    def test_the_callers_token_never_reaches_the_server(
        self, gateway: Gateway, authority: Authority, remote: ProtectedServer
    ) -> None:
        token = gateway.token()
        client = gateway.http_client(token=token).open()
        assert not echoes(client)
        Login(gateway).finish()
        until(lambda: echoes(client), "a call to work")
        assert remote.tokens_seen() == set(authority.access_tokens)
        assert not any(token in str(request.headers) for request in remote.requests + authority.requests)

    def test_a_changed_url_does_not_get_the_old_token(self, gateway: Gateway, remote: ProtectedServer) -> None:
        Login(gateway).finish()
        gateway.set_server("remote", url=f"{remote.url}?account=2")
        assert LOGIN_HINT in failed_call(gateway)
        assert not remote.tokens_seen()

    def test_a_token_request_follows_no_redirect(
        self, gateway: Gateway, authority: Authority, other_authority: Authority
    ) -> None:
        authority.overrides["/token"] = RedirectResponse(f"{other_authority.origin}/token", 307)
        assert "307" in Login(gateway).finish(FAILED)
        assert not other_authority.requests

    def test_an_error_that_quotes_the_token_is_not_repeated(self, gateway: Gateway, authority: Authority) -> None:
        Login(gateway).finish()
        [token] = authority.refresh_tokens
        authority.access_tokens.clear()
        error = {"error": "invalid_request", "error_description": f"bad token {token}"}
        authority.overrides["/token"] = JSONResponse(error, 400)
        assert "bad token <hidden>" in failed_call(gateway)
