"""What a report is made of: runs, and the configurations that they repeat."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from streamrl.analysis.returns import Basis
from streamrl.analysis.scales import family_name
from streamrl.records import TrialRecord
from streamrl.settings import Config

type Outcome = Literal["done", "diverged", "failed", "short", "missing", "unscored", "pruned"]

TREATMENTS: dict[Outcome, str] = {
    "diverged": "scored as a random policy from that step on",
    "failed": "no final score, and in the curves up to the failure",
    "short": "unfinished, so no final score, and in the curves up to the last step",
    "missing": "no data, so left out",
    "unscored": "it needs a random policy's return, and its environment can't be made here to measure one",
    "pruned": "stopped by halving, so no final score, and in the curves up to its rung",
}


@dataclass(frozen=True)
class Run:
    name: str  # a trial's id, or a file and line
    task: str
    seed: int | str
    outcome: Outcome
    score: float = math.nan  # raw
    basis: Basis = "episodes"
    record: TrialRecord | None = None  # None for a score from elsewhere
    achievements: np.ndarray | None = None  # Craftax's success rates, in percent
    conflict: str = ""  # how other copies of the trial differ from this one
    is_aside: bool = False  # on a game outside its benchmark, so listed but not ranked

    @property
    def step(self) -> int:
        return self.record.step if self.record else 0

    @property
    def error(self) -> str:
        return self.record.error_summary if self.record and self.outcome == "failed" else ""


@dataclass(eq=False)
class Configuration:
    """Runs that differ only in task and seed, under one protocol and one version of the algorithm."""

    method: str  # the variant, or else the agent
    runs: list[Run]
    sources: list[str]
    protocol: Mapping[str, object]
    settings: Config = field(default_factory=dict)  # empty for scores from elsewhere
    algorithm: str = ""
    label: str = ""
    distinctions: list[str] = field(default_factory=list)  # the settings that the label spells out

    @property
    def family(self) -> str:
        return family_name(self.runs[0].task)

    @property
    def agent(self) -> str:
        return str(self.settings.get("agent", ""))

    @property
    def steps(self) -> int:
        return int(self.settings.get("steps", 0))

    @property
    def records(self) -> list[TrialRecord]:
        return [run.record for run in self.runs if run.record]

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """The raw final scores on each task that has any."""
        by_task = defaultdict(list)
        for run in self.runs:
            if not math.isnan(run.score):
                by_task[run.task].append(run.score)
        return {task: np.array(scores) for task, scores in by_task.items()}

    @cached_property
    def planned(self) -> frozenset[str]:
        """The tasks on which it was meant to be ranked."""
        return frozenset(run.task for run in self.runs if not run.is_aside)

    @cached_property
    def scored(self) -> frozenset[str]:
        return self.planned.intersection(self.scores)

    @cached_property
    def outcomes(self) -> Counter[Outcome]:
        return Counter(run.outcome for run in self.runs)

    @property
    def exceptions(self) -> str:
        """The runs that are not simply done, as in "2 diverged, 1 missing"."""
        return ", ".join(f"{self.outcomes[name]} {name}" for name in TREATMENTS if self.outcomes[name])
