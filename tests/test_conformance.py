"""The official conformance suite, through the gateway, in front of the Python SDK's fixture server."""

import os
import re
import subprocess
import sys

import pytest

from support import processes
from support.installed import CONFORMANCE_FIXTURE, NODE, NODE_BIN
from support.protocol import LEGACY, MODERN
from support.waiting import until


@pytest.fixture
def fixture_url(tmp_path):
    output = tmp_path / "fixture-output"
    with output.open("wb") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "mcp_everything_server", "--port", "0"],
            env={**os.environ, "PYTHONPATH": str(CONFORMANCE_FIXTURE)},
            stdout=file,
            stderr=file,
        )
    try:
        yield until(lambda: re.search(r"running on (http://\S+)", output.read_text()), "the fixture")[1] + "/mcp"
    finally:
        processes.kill(process)


@pytest.mark.parametrize("requirements", [LEGACY, MODERN])
def test_every_scored_scenario_passes(gateway, fixture_url, requirements):
    gateway.set_server("fixture", url=fixture_url, prefix="", sampling=True, pin=False)
    url = gateway.serve_http("--anonymous").url

    suite = subprocess.run(
        [NODE, NODE_BIN / "conformance", "server", "--url", url, "--requirements", requirements],
        cwd=gateway.folder,
        capture_output=True,
        text=True,
    )

    # The totals that it prints count unscored scenarios too; its exit status does not.
    assert suite.returncode == 0, suite.stdout.partition("=== SUMMARY ===")[2] + suite.stderr
    assert any(entry["tool"] == "test_simple_text" for entry in gateway.log())
    gateway.run("log", "verify")
