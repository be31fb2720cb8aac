"""The code, libraries and machine that a trial runs on."""

import os
import platform
import re
import socket
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from streamrl.records import TrialRecord
from streamrl.settings import Config
from streamrl.trial.algorithm import algorithm

# Those that can change a result.
LIBRARIES = ("torch", "numpy", "numba", "gymnasium", "ale-py", "minatar", "envpool")


@cache
def versions() -> dict[str, str]:
    installed = {
        name: next(iter(distributions(name=name)), None) for name in ("streamrl", *LIBRARIES, "mujoco")
    }
    libraries = {name: found.version for name, found in installed.items() if found}
    return {"python": platform.python_version()} | libraries


def new_attempt(config: Config, step: int, exact: bool) -> dict[str, object]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="microseconds"),
        "host": socket.gethostname(),
        "job": os.environ.get("SLURM_JOB_ID"),
        "cpu": cpu_name(),
        "device": _device(str(config.get("device", "cpu"))),
        "threads": config.get("threads", 1),
        "step": step,
        "exact": exact,
        "versions": {"code": algorithm(config)} | versions(),
    }


def changes_since(records: Iterable[TrialRecord]) -> list[str]:
    """How this installation differs from those that ran `records`, such as `torch 2.12.0 -> 2.13.0`."""
    changes, now = set(), versions()
    for record in (record for record in records if record.attempts):
        changes |= {
            f"{name} {old} -> {now[name]}"
            for name, old in record.versions.items()
            if old != now.get(name, old)
        }
        if (old := record.versions["code"]) != (new := algorithm(record.config)):
            agent = str(record.config["agent"]).partition("@")[0]
            changes.add(f"streamrl's training code for {agent} {old} -> {new} (reports keep the two apart)")
    return sorted(changes)


def _device(asked: str) -> str:
    import torch

    return asked if asked != "auto" else "cuda" if torch.cuda.is_available() else "cpu"


@cache
def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return model[1] if model else platform.machine()
