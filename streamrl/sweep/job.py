"""What a sweep's driver and a worker tell each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from streamrl.settings.base import TrialSettings
from streamrl.spaces import TrialSpec
from streamrl.sweep.resources import Resources
from streamrl.sweep.watchdog import START_SECONDS


@dataclass(frozen=True, repr=False)
class Job:
    """One attempt at a trial."""

    out: Path
    spec: TrialSpec
    request: Resources
    until: int | None = None
    claim: Path | None = None  # the driver's: once this file is gone, the worker checkpoints and stops
    node: str | None = None  # the only node to run on
    avoid: frozenset[str] = frozenset()  # nodes not to run on

    @property
    def path(self) -> Path:
        return self.out / "trials" / self.spec.id

    def stall_seconds(self, has_begun: bool) -> float:
        seconds = float(self.spec.config.get("stall_seconds", TrialSettings.stall_seconds))
        return max(seconds, START_SECONDS) if seconds and not has_begun else seconds

    def __repr__(self) -> str:
        """Tune puts it in a name."""
        return self.spec.id


class Worker(NamedTuple):
    """A worker as it takes up a job, for the driver to look into its death."""

    node: str
    pid: int
    oom_kills: int  # that its node had seen before


class TrialError(Exception):
    """A trial's exception as text, which a driver can read without the user's code or torch."""
