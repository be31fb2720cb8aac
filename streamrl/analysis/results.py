"""What a report is made of: runs, and the configurations that they repeat."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from streamrl.analysis.returns import Curve
from streamrl.envs.games import family
from streamrl.settings import Config

if TYPE_CHECKING:
    import pandas as pd

Outcome = Literal["done", "diverged", "failed", "short", "missing", "unscored"]

TREATMENTS: dict[Outcome, str] = {
    "diverged": "scored as a random policy from that step on",
    "failed": "no final score, and in the curves up to the failure",
    "short": "unfinished, so no final score, and in the curves up to the last step",
    "missing": "no data, so left out",
    "unscored": "no episode ended in the last tenth, so no final score; eval_every would give one",
}


@dataclass(frozen=True)
class Run:
    name: str  # a trial's id, or a file and line
    env: str
    seed: int | str
    outcome: Outcome
    score: float = math.nan  # raw
    step: int = 0
    error: str = ""
    curves: tuple[Curve, ...] = ()  # one history at several resolutions, the finest first
    achievements: np.ndarray | None = None  # Craftax's success rates, in percent
    profile: pd.DataFrame | None = None  # norms by position in the stationary period


@dataclass(eq=False)
class Configuration:
    """Runs that differ only in game and seed, under one protocol."""

    method: str  # the variant, or else the agent
    runs: list[Run]
    sources: list[str]
    protocol: dict[str, Any]
    settings: Config = field(default_factory=dict)  # empty for scores from elsewhere
    label: str = ""

    @property
    def family(self) -> str:
        return family(self.runs[0].env)

    @property
    def agent(self) -> str:
        return str(self.settings.get("agent", ""))

    @property
    def steps(self) -> int:
        return int(self.settings.get("steps", 0))

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """The raw final scores on each game that has any."""
        by_game = defaultdict(list)
        for run in self.runs:
            if not math.isnan(run.score):
                by_game[run.env].append(run.score)
        return {env: np.array(scores) for env, scores in by_game.items()}

    @cached_property
    def outcomes(self) -> Counter[Outcome]:
        return Counter(run.outcome for run in self.runs)

    @property
    def exceptions(self) -> str:
        """The runs that are not simply done, as in "2 diverged, 1 missing"."""
        return ", ".join(f"{self.outcomes[name]} {name}" for name in TREATMENTS if self.outcomes[name])
