"""A site profile: what to ask Slurm for, and how to set up a job there."""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from streamrl.errors import BadInput, unknown
from streamrl.launch.allocation import HEAD_BYTES, WORKER_BYTES
from streamrl.paths import expanded
from streamrl.shipped import shipped
from streamrl.spaces.grid import whole_number
from streamrl.spaces.yaml_file import blaming, lower_keys, read_yaml
from streamrl.sweep.resources import Packing, Resources

# Slurm may send its warning a minute early, and Ray takes up to another to start.
SHORTEST_WORK_SECONDS = 120
# With the reason that `options` can't set each.
_RESERVED = dict.fromkeys(
    ("signal", "no-requeue", "job-name", "open-mode", "wrap", "array", "ntasks", "ntasks-per-node"),
    "the job depends on its own value",
) | {
    "output": "the log goes to the run folder",
    "time": "set `time`",
    "nodes": "set `nodes`",
    "cpus-per-task": "set `cpus`",
    "mem": "set `memory`",
}


def _count(low: int, high: int = 65_535) -> Callable[[str, str], int]:
    return lambda key, text: whole_number(key, text, low, high)


def _line(key: str, text: str) -> str:
    if not text.isprintable():
        raise BadInput(f"{key} must be one line of text")
    return text


def _memory(key: str, text: str) -> str:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([MGT])(?:I?B)?", text.upper())
    if match is None or float(match[1]) == 0:
        raise BadInput(f"{key} needs an amount and a unit, such as 64G, not '{text}'")
    megabytes = round(float(match[1]) * 1024 ** "MGT".index(match[2]))
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def _seconds(key: str, text: str) -> int:
    # Slurm also reads "24" and "24:00", as 24 minutes, which is rarely what was meant.
    if match := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,5}):([0-5]\d):([0-5]\d)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if match := re.fullmatch(r"(\d{1,5}) *([mhd])", text.lower()):
        return int(match[1]) * {"m": 60, "h": 3600, "d": 86_400}[match[2]]
    raise BadInput(f"{key} must be like 24:00:00, 2-12:00:00, 90m, 24h or 3d, not '{text}'")


def _commands(key: str, text: str) -> str:
    if "\0" in text:
        raise BadInput(f"{key} holds a null character")
    return text.replace("\r\n", "\n")


def _option(key: str, text: str) -> str:
    match = re.fullmatch(r"--([a-z-]+)(?:[= ] *(.+))?", _line(key, text))
    if match is None:
        raise BadInput(f"each of {key} is one long option of sbatch, such as --qos=long, not '{text}'")
    if match[1] in _RESERVED:
        raise BadInput(f"{key} can't have --{match[1]}: {_RESERVED[match[1]]}")
    return f"--{match[1]}={match[2]}" if match[2] else text


def _key(read: Callable[[str, str], Any], default: Any = None) -> Any:
    return field(default=default, metadata={"read": read})


@dataclass(frozen=True)
class Profile:
    """`cpus`, `gpus` and `memory` are per node. What is None is left to the site, or to `streamrl sweep`."""

    partition: str | None = _key(_line)
    account: str | None = _key(_line)
    nodes: int = _key(_count(1), 1)
    cpus: int = _key(_count(1), 1)
    gpus: int = _key(_count(0), 0)
    gpu_type: str | None = _key(_line)
    memory: str | None = _key(_memory)
    time: int = _key(_seconds, 86_400)
    warning_seconds: int = _key(_count(30), 300)
    options: tuple[str, ...] = _key(_option, ())
    setup: tuple[str, ...] = _key(_commands, ())
    python: str = _key(_line, sys.executable)
    trials_per_gpu: int | None = _key(_count(1, 1000))
    cores_per_gpu_trial: int | None = _key(_count(1, 1000))
    wandb: str | None = _key(_line)

    def __post_init__(self) -> None:
        if self.time < self.warning_seconds + SHORTEST_WORK_SECONDS:
            raise BadInput(
                f"a time of {self.time} s leaves nothing before the warning, which comes "
                f"{self.warning_seconds} s from the end. Raise time, or lower warning_seconds."
            )
        if self.gpus and (self.cores_per_gpu_trial or 1) > self.cpus:
            raise BadInput(f"cores_per_gpu_trial is {self.cores_per_gpu_trial}, but cpus is only {self.cpus}")

    def packing(self) -> Packing:
        """Of its roomiest node. Without `memory` the site decides, and any trial is taken to fit."""
        size = int(self.memory[:-1]) << (30 if self.memory[-1] == "G" else 20) if self.memory else sys.maxsize
        node = Resources(self.gpus, size - (HEAD_BYTES if self.nodes == 1 else WORKER_BYTES), self.cpus)
        return Packing([node], self.trials_per_gpu or 1, self.cores_per_gpu_trial)


_FIELDS = {entry.name: entry for entry in fields(Profile)}


def load_profile(name_or_path: str, overrides: Mapping[str, str] | None = None) -> Profile:
    entries = _entries(_find(name_or_path, Path()), ()) | dict(overrides or {})
    return Profile(**{key: _value(key, given) for key, given in entries.items()})


def _entries(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    entries = lower_keys(read_yaml(path), str(path))
    for key in entries:
        with blaming(key):
            if key not in (*_FIELDS, "extends"):
                raise unknown("profile key", key, (*_FIELDS, "extends"))
    if parent_name := entries.pop("extends", ""):
        with blaming(parent_name):
            parent = _find(str(parent_name), path.parent)
            if parent.resolve() in (*children, path.resolve()):
                raise BadInput(f"{parent} extends itself")
        return _entries(parent, (*children, path.resolve())) | entries
    return entries


def _value(key: str, given: Any) -> Any:
    default, read = _FIELDS[key].default, _FIELDS[key].metadata["read"]
    if given in ("", "~", "null"):
        return default
    several = isinstance(default, tuple)
    values = []
    for text in given if several and isinstance(given, list) else [given]:
        with blaming(text if isinstance(text, str) else key):
            if not isinstance(text, str):
                hint = ". Put quotes around a line that has ': ' in it" if several else ""
                raise BadInput(f"{key} must be {'lines of text' if several else 'one value'}{hint}")
            values.append(read(key, text.strip()))
    return tuple(values) if several else values[0]


def _find(name: str, beside: Path) -> Path:
    profiles = {path.stem: path for path in sorted(shipped("cluster").glob("*.yaml"))}
    path = beside / expanded(name)
    if path.is_file():
        return path
    if name.lower() in profiles:
        return profiles[name.lower()]
    if path.suffix in (".yaml", ".yml") or "/" in name:
        raise BadInput(f"there is no profile at {path}")
    raise unknown("profile", name, profiles)
