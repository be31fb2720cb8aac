"""The code, libraries and machine that a trial runs on."""

import hashlib
import os
import platform
import re
import socket
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from streamrl.records import TrialRecord

LIBRARIES = (
    "torch",
    "numpy",
    "numba",
    "gymnasium",
    "ale-py",
    "minatar",
    "envpool",
)  # that can change a result
_TRAINING_CODE = ("trial", "agents", "engine", "envs")


@cache
def versions() -> dict[str, str]:
    """`code` is a digest of the source that trains, so it also follows edits between releases."""
    package = Path(__file__).parents[1]
    sources = sorted(path for name in _TRAINING_CODE for path in (package / name).rglob("*.py"))
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    installed = {name: next(iter(distributions(name=name)), None) for name in ("streamrl", *LIBRARIES)}
    libraries = {name: found.version for name, found in installed.items() if found}
    return {"code": code, "python": platform.python_version()} | libraries


def new_attempt(step: int, exact: bool) -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="microseconds"),
        "host": socket.gethostname(),
        "job": os.environ.get("SLURM_JOB_ID"),
        "cpu": cpu_name(),
        "step": step,
        "exact": exact,
        "versions": versions(),
    }


def changes_since(records: Iterable[TrialRecord]) -> list[str]:
    """How this installation differs from those that ran `records`, such as `torch 2.12.0 -> 2.13.0`."""
    before = {pair for record in records for pair in record.versions.items()}
    now = versions()
    return [f"{name} {old} -> {now.get(name)}" for name, old in sorted(before) if old != now.get(name)]


@cache
def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return model[1] if model else platform.machine()
