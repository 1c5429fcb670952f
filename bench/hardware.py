"""Describes the machine, without which the figures mean little."""

import os
import platform
import re
import subprocess
from pathlib import Path


def describe(folder: Path, nginx: str | None) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.+)$", _read("/proc/cpuinfo"), re.MULTILINE)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    facts = {
        "cpu": f"{model[1] if model else platform.machine()}, {cores} cores",
        "memory": f"{memory / 2**30:.1f} GiB of memory",
        "system": f"{platform.system()} {platform.release()}",
    }
    if filesystem := _filesystem(folder):
        facts["filesystem"] = filesystem
    if nginx:
        banner = subprocess.run([nginx, "-v"], capture_output=True, text=True, check=False).stderr
        facts["nginx"] = banner.removeprefix("nginx version:").strip()
    return facts


def _filesystem(folder: Path) -> str | None:
    mounts = (line.split() for line in _read("/proc/mounts").splitlines())
    kinds = {Path(mount_point): kind for _, mount_point, kind, *_ in mounts}
    return next((kinds[parent] for parent in (folder, *folder.parents) if parent in kinds), None)


def _read(path: str) -> str:
    """Empty where the system has no such file."""
    try:
        return Path(path).read_text()
    except OSError:
        return ""
