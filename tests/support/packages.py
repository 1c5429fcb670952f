"""Where npm and uv get packages: a registry of the test's own, or whichever this machine uses."""

import base64
import functools
import hashlib
import io
import json
import os
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

from support.installed import VENV_BIN
from support.protocol import Json

UVX = VENV_BIN / "uvx"


@functools.cache
def machine_settings() -> dict[str, str]:
    """What npm and uv need in order to work as they do for the user, though HOME is another."""

    def output(*command: str) -> str:
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    marks = ("NPM_CONFIG_", "UV_", "SSL_CERT_", "NODE_EXTRA_CA_CERTS", "_PROXY")
    settings = {name: value for name, value in os.environ.items() if any(mark in name.upper() for mark in marks)}
    settings |= {f"npm_config_{key}": output("npm", "config", "get", key) for key in ("userconfig", "cache")}
    settings["UV_CACHE_DIR"] = output(str(VENV_BIN / "uv"), "cache", "dir")
    settings["XDG_CONFIG_HOME"] = os.environ.get("XDG_CONFIG_HOME", os.path.expanduser("~/.config"))
    return settings


def npm_archive(manifest: Json, files: dict[str, str]) -> bytes:
    return _tarball("package", {"package.json": json.dumps(manifest), **files})


def wheel(name: str, version: str, files: dict[str, str], metadata: str = "") -> bytes:
    """Its command, which has its name, runs `main` of the module of that name."""
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return buffer.getvalue()


def _tarball(top: str, files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"{top}/{path}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


class Site:
    """Serves pages on loopback."""

    def __init__(self) -> None:
        self.pages: dict[str, tuple[str, bytes]] = {}
        self.requests: list[str] = []
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                path = unquote(self.path)
                site.requests.append(path)
                kind, body = site.pages.get(path, ("text/plain", b""))
                self.send_response(200 if path in site.pages else 404)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class Registry(Site):
    """Speaks to both npm and uv. The latest version of an npm package is the last that was published."""

    def __init__(self) -> None:
        super().__init__()
        self._versions: dict[str, Json] = {}
        self._links: dict[str, dict[str, str]] = {}

    def settings(self) -> dict[str, str]:
        return {"npm_config_registry": f"http://{self.address}/", "UV_DEFAULT_INDEX": f"http://{self.address}/simple"}

    def publish_npm(self, name: str, version: str, files: dict[str, str], **fields: Any) -> None:
        manifest = {"name": name, "version": version, **fields}
        archive, path = npm_archive(manifest, files), f"/{name}/-/{name.split('/')[-1]}-{version}.tgz"
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive).digest()).decode()
        versions = self._versions.setdefault(name, {})
        versions[version] = {**manifest, "dist": {"tarball": f"http://{self.address}{path}", "integrity": integrity}}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self.pages[path] = ("application/octet-stream", archive)
        self.pages[f"/{name}"] = ("application/json", json.dumps(listing).encode())

    def publish_wheel(self, name: str, version: str, files: dict[str, str], metadata: str = "") -> None:
        self._publish_python(name, f"{name}-{version}-py3-none-any.whl", wheel(name, version, files, metadata))

    def publish_source(self, name: str, version: str, files: dict[str, str]) -> None:
        self._publish_python(name, f"{name}-{version}.tar.gz", _tarball(f"{name}-{version}", files))

    def _publish_python(self, name: str, file: str, archive: bytes) -> None:
        links = self._links.setdefault(name, {})
        links[file] = f'<a href="/files/{file}#sha256={hashlib.sha256(archive).hexdigest()}">{file}</a>'
        self.pages[f"/files/{file}"] = ("application/octet-stream", archive)
        self.pages[f"/simple/{name}/"] = ("text/html", "\n".join(links.values()).encode())
