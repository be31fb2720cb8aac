"""The fixed scales on which tasks' scores can be aggregated. None depends on what a report holds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from streamrl.analysis.identity import split_task
from streamrl.envs.games import REFERENCE_SCORES, family, title

_TITLES = {"minatar": "MinAtar", "atari": "Atari", "craftax": "Craftax", "gym": "Gymnasium"}
_WORDS = {
    "atari": ("Human-normalised score", "0 is a random policy and 1 a human"),
    "minatar": ("Normalised score", "0 is a random policy and 1 replay DQN at 5M steps"),
}


@dataclass(frozen=True)
class Scale:
    name: str
    meaning: str
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # the raw scores of 0 and 1

    def __call__(self, task: str, raw: np.ndarray) -> np.ndarray:
        zero, one = self.bounds.get(task, (0, 1))
        return (raw - zero) / (one - zero)


RAW = Scale("Return", "the raw sum of an episode's rewards")
NO_SCALE = Scale(
    "Win rate",
    "the share of its rivals that a configuration is likely to beat on a random game, since these games have"
    " no common scale",
)


def reference(task: str) -> tuple[float, float] | None:
    """The raw scores that count as 0 and 1."""
    return REFERENCE_SCORES.get(split_task(task)[0])


def scale_of(tasks: Collection[str]) -> Scale:
    """For tasks of one family."""
    bounds = {task: found for task in tasks if (found := reference(task))}
    if bounds and len(bounds) == len(tasks):
        return Scale(*_WORDS[family_name(min(tasks))], bounds)
    return RAW if len(tasks) <= 1 else NO_SCALE


def family_name(task: str) -> str:
    return family(task)


def family_title(task: str) -> str:
    return _TITLES[family(task)]


def task_title(task: str) -> str:
    env, args = split_task(task)
    return title(env) + args
