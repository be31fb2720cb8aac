"""A site profile: what to ask Slurm for, and how to set up a job there."""

import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from streamrl.errors import BadInput, unknown
from streamrl.paths import expanded
from streamrl.shipped import shipped
from streamrl.spaces.yaml_file import blaming, lower_keys, read_yaml
from streamrl.sweep.allocation import HEAD_BYTES, WORKER_BYTES
from streamrl.sweep.resources import Packing, Resources

# Slurm may send its warning a minute early, and Ray takes up to another to start.
SHORTEST_WORK_SECONDS = 120
# With the reason that `options` can't set each.
_RESERVED = dict.fromkeys(
    ("signal", "no-requeue", "job-name", "open-mode", "wrap", "ntasks", "ntasks-per-node"),
    "the job depends on its own value",
) | {
    "array": "pass --jobs to `streamrl submit`",
    "output": "the log goes to the run folder",
    "time": "set `time`",
    "nodes": "set `nodes`",
    "cpus-per-task": "set `cpus`",
    "mem": "set `memory`",
}
_GPU_OPTION = re.compile(r"--(gpus(-per-\w+)?|gres(?==.*gpu))=")


def _line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of text")
    return text


def _memory(text: str) -> str:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([MGT])(?:I?B)?", text.upper())
    if match is None or float(match[1]) == 0:
        raise ValueError(f"needs an amount and a unit, such as 64G, not '{text}'")
    megabytes = round(float(match[1]) * 1024 ** "MGT".index(match[2]))
    return f"{megabytes}M" if megabytes % 1024 else f"{megabytes // 1024}G"


def _seconds(given: object) -> int:
    # Slurm also reads "24" and "24:00", as 24 minutes, which is rarely what was meant.
    text = str(given).strip()
    if match := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,5}):([0-5]\d):([0-5]\d)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if match := re.fullmatch(r"(\d{1,5})\s*([mhd])", text.lower()):
        return int(match[1]) * {"m": 60, "h": 3600, "d": 86_400}[match[2]]
    raise ValueError(f"must be like 24:00:00, 2-12:00:00, 90m, 24h or 3d, not '{text}'")


def _commands(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a null character")
    return text.replace("\r\n", "\n")


def _container(text: str) -> str:
    if not re.fullmatch(r"python[\d.]*", Path(shlex.split(text)[-1]).name):
        raise ValueError("must end with the container's Python, as in: apptainer exec --nv IMAGE python3")
    return text


def _option(text: str) -> str:
    match = re.fullmatch(r"--([a-z-]+)(?:[= ] *(.+))?", text)
    if match is None:
        raise ValueError(f"must each be one long option of sbatch, such as --qos=long, not '{text}'")
    if match[1] in _RESERVED:
        raise ValueError(f"can't have --{match[1]}: {_RESERVED[match[1]]}")
    if match[1] == "dependency" and "?" in text:
        raise ValueError("can't have '?' in --dependency: Slurm won't mix it with the job's own `singleton`")
    return f"--{match[1]}={match[2]}" if match[2] else text


type Line = Annotated[str, AfterValidator(_line)]
type Count = Annotated[int, Field(ge=1, le=65_535)]
type Share = Annotated[int, Field(ge=1, le=1000)]
type Several[T] = Annotated[tuple[T, ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


class Profile(BaseModel, frozen=True, extra="forbid", str_strip_whitespace=True):
    """`cpus`, `gpus` and `memory` are per node. What is None is left to the site, or to `streamrl sweep`."""

    partition: Line | None = None
    account: Line | None = None
    nodes: Count = 1
    cpus: Count = 1
    gpus: Annotated[int, Field(ge=0, le=65_535)] = 0
    gpu_type: Line | None = None
    memory: Annotated[str, AfterValidator(_memory)] | None = None
    time: Annotated[int, BeforeValidator(_seconds)] = 86_400
    warning_seconds: Annotated[int, Field(ge=30, le=65_535)] = 300
    options: Several[Annotated[Line, AfterValidator(_option)]] = ()
    setup: Several[Annotated[str, AfterValidator(_commands)]] = ()
    python: Line = sys.executable
    container: Annotated[Line, Field(min_length=1), AfterValidator(_container)] | None = None
    trials_per_gpu: Share | None = None
    cores_per_gpu_trial: Share | None = None
    wandb: Line | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.time < self.warning_seconds + SHORTEST_WORK_SECONDS:
            raise ValueError(
                f"a time of {self.time} s leaves nothing before the warning, which comes "
                f"{self.warning_seconds} s from the end. Raise time, or lower warning_seconds."
            )
        if self.gpus and (self.cores_per_gpu_trial or 1) > self.cpus:
            raise ValueError(
                f"cores_per_gpu_trial is {self.cores_per_gpu_trial}, but cpus is only {self.cpus}"
            )
        return self

    @property
    def has_gpus(self) -> bool:
        """Some sites have them asked for in `options`."""
        return bool(self.gpus) or any(map(_GPU_OPTION.match, self.options))

    def without_gpus(self) -> Self:
        """For the job that takes over what needs none. It has no other job to wait for."""
        kept = [option for option in self.options if not re.match("--(dependency|[a-z-]*gpu|gres)", option)]
        return self.model_copy(update={"gpus": 0, "options": tuple(kept)})

    def packing(self) -> Packing:
        """Of its roomiest node. Without `memory` the site decides, and any trial is taken to fit."""
        size = int(self.memory[:-1]) << (30 if self.memory[-1] == "G" else 20) if self.memory else sys.maxsize
        memory = size - (HEAD_BYTES if self.nodes == 1 else WORKER_BYTES)
        node = Resources(self.gpus or int(self.has_gpus), memory, self.cpus)
        return Packing([node], self.trials_per_gpu or 1, self.cores_per_gpu_trial)


def load_profile(name_or_path: str, overrides: Mapping[str, str] | None = None) -> Profile:
    entries = _entries(_find(name_or_path, Path()), ()) | dict(overrides or {})
    try:
        return Profile.model_validate({k: v for k, v in entries.items() if v not in ("", "~", "null")})
    except ValidationError as errors:
        error = errors.errors()[0]
    key, given = str(error["loc"][0]) if error["loc"] else "", error["input"]
    if not key or error["type"] == "value_error":
        problem = error["msg"].removeprefix("Value error, ")
    elif isinstance(given, str):
        problem = f"{error['msg'].replace('Input should', 'must').partition(',')[0]}, not '{given}'"
    elif key in ("options", "setup"):
        problem = "must be lines of text. Put quotes around a line that has ': ' in it"
    else:
        problem = "must be one value"
    # The key, as it was read, knows its file and line.
    with blaming(None if key in (overrides or ()) else next((k for k in entries if k == key), None)):
        raise BadInput(f"{key} {problem}".strip())


def _entries(path: Path, children: tuple[Path, ...]) -> dict[str, object]:
    entries: dict[str, object] = dict(lower_keys(read_yaml(path), str(path)))
    known = (*Profile.model_fields, "extends")
    for key in entries:
        with blaming(key):
            if key not in known:
                raise unknown("profile key", key, known)
    if parent_name := entries.pop("extends", ""):
        with blaming(parent_name):
            parent = _find(str(parent_name), path.parent)
            if parent.resolve() in (*children, path.resolve()):
                raise BadInput(f"{parent} extends itself")
        inherited = _entries(parent, (*children, path.resolve()))
        return {key: value for key, value in inherited.items() if key not in entries} | entries
    return entries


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
