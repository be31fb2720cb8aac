"""What a run folder says of one trial."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

from streamrl.errors import BadInput, unknown
from streamrl.records import tables
from streamrl.records.files import read_json, retrying_stale
from streamrl.settings import Config

if TYPE_CHECKING:
    import pandas

STATES = ("done", "diverged", "pruned", "failed", "running", "interrupted", "pending")
SETTINGS, RECORD = "settings.json", "trial.json"
MEND = "Run its `train` or `sweep` command again to repair it."

type Cause = Literal["error", "crash", "memory", "hang", "killed"]


class Attempt(TypedDict):
    """A start or a resume."""

    time: str
    host: str
    cpu: str
    step: int
    exact: bool
    versions: dict[str, str]
    job: NotRequired[str | None]
    device: NotRequired[str]
    threads: NotRequired[int]


@dataclass(frozen=True)
class TrialRecord:
    path: Path
    id: str
    config: Config
    variant: str = ""
    state: str = "pending"
    step: int = 0
    checkpoint_step: int = 0  # of the last checkpoint, or the end
    steps_per_second: float | None = None
    attempt_seconds: float = 0  # for which the latest attempt has run
    error: str | None = None
    cause: Cause | None = None  # of the error, where a sweep has looked into it
    memory_bytes: int = 0  # what to ask for, once it has run out of memory
    paused_at: int = 0  # the last rung of halving that it stopped at
    random_return: float | None = None  # of a random policy, measured when the trial diverged
    continued_from: list[str | int] | None = None  # the id and step of the shorter trial that it carries on
    protocol: Config = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    # The size in bytes of each table at `checkpoint_step`.
    committed: dict[str, int] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.state in ("done", "diverged")

    @property
    def error_summary(self) -> str:
        return (self.error or "").partition("\n")[0]

    @property
    def versions(self) -> dict[str, str]:
        """Of the code and the libraries, in the latest attempt."""
        return self.attempts[-1]["versions"] if self.attempts else {}

    @property
    def algorithm(self) -> str:
        """The versions of the code that trained it, since it last began from step 0."""
        first = max((n for n, attempt in enumerate(self.attempts) if attempt.get("step") == 0), default=0)
        return "+".join(
            dict.fromkeys(attempt["versions"].get("code", "") for attempt in self.attempts[first:])
        )

    @property
    def changed_versions(self) -> dict[str, list[str]]:
        """The versions in turn of whatever changed between attempts."""
        seen = {
            name: list(dict.fromkeys(attempt["versions"].get(name, "none") for attempt in self.attempts))
            for name in self.versions
        }
        return {name: versions for name, versions in seen.items() if len(versions) > 1}

    @property
    def inexact_resumes(self) -> int:
        return sum(not attempt["exact"] for attempt in self.attempts)

    def csv(self, name: str, committed_only: bool = False) -> bytes:
        """A table as it is stored, header first; empty when it has no rows."""
        if name not in tables.COLUMNS:
            raise unknown("table", name, tables.COLUMNS)
        size = self.committed.get(f"{name}.csv", 0) if committed_only or self.finished else None
        return tables.whole_lines(self.path / f"{name}.csv", size)

    def columns(self, name: str) -> list[str]:
        return tables.header(name, tables.whole_lines(self.path / f"{name}.csv", 4096))

    def table(self, name: str, committed_only: bool = False) -> pandas.DataFrame:
        """With `committed_only`, just the rows that a checkpoint covers, which no resume will replace."""
        return tables.to_frame(name, self.csv(name, committed_only))

    def to_json(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in _STORED}


_STORED = [entry.name for entry in fields(TrialRecord) if entry.name != "path"]


def read_record(path: Path, running: bool) -> TrialRecord | None:
    """The trial in the folder `path`, or None if there is none. `running` is whether its lock is held."""
    stored = read_json(path / RECORD)
    if stored is None:
        stored = read_json(path / SETTINGS)
        if stored is None:
            if (path / SETTINGS).exists():
                raise BadInput(f"{path / SETTINGS} is damaged. {MEND}")
            return None
        if (path / RECORD).exists():
            stored |= {"state": "interrupted", "error": f"{RECORD} is damaged"}
    if stored["id"] != path.name:  # a backup, such as ID.old, would count twice
        return None
    state = stored.get("state", "pending")
    if state in ("done", "diverged"):
        if damaged := _resized(path, stored["committed"]):
            stored |= {
                "state": "interrupted",
                "checkpoint_step": 0,
                "error": f"{damaged} is cut short or edited",
            }
    elif running:
        stored["state"] = "running"
    elif state == "running":
        stored["state"] = "interrupted"
    return TrialRecord(path, **{name: stored[name] for name in _STORED if name in stored})


@retrying_stale
def _resized(path: Path, committed: dict[str, int]) -> str | None:
    for name, size in committed.items():
        try:
            if (path / name).stat().st_size != size:
                return name
        except FileNotFoundError:
            return name
    return None
