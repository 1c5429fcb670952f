"""Runs a job with one of the two official TypeScript client packages."""

import json
import subprocess
from dataclasses import asdict

from support.installed import NODE, TESTS
from support.sdk_job import Job, Report
from support.waiting import PATIENCE


def run_with_typescript(package: str, job: Job) -> Report:
    done = subprocess.run(
        [NODE, TESTS / "node" / f"with-{package}.ts"],
        input=json.dumps(asdict(job)),
        stdout=subprocess.PIPE,
        text=True,
        timeout=4 * PATIENCE,
        check=True,
    )
    return Report(**json.loads(done.stdout))
