"""The fixed scales on which tasks' scores can be aggregated. None depends on what a report holds."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from streamrl.analysis.identity import split_task, without_digest
from streamrl.envs.families import SUITES, family_of
from streamrl.envs.family import Family
from streamrl.envs.task import Task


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


@cache
def reference(task: str) -> tuple[float, float] | None:
    """The raw scores that count as 0 and 1."""
    env, arguments = split_task(task)
    return _family(task).reference(Task(env, dict.fromkeys(re.findall(r"(\w+)=", arguments))))


def scale_of(tasks: Collection[str]) -> Scale:
    """For tasks of one family."""
    bounds = {task: found for task in tasks if (found := reference(task))}
    if bounds and len(bounds) == len(tasks):
        family = _family(min(tasks))
        return Scale(f"{family.scale[0].upper()}{family.scale[1:]} score", family.scale_meaning, bounds)
    return RAW if len(tasks) <= 1 else NO_SCALE


def suite(name: str) -> tuple[str, ...]:
    return SUITES.get(name.lower(), ())


def family_name(task: str) -> str:
    return _family(task).name


def family_title(task: str) -> str:
    return _family(task).title


def task_title(task: str) -> str:
    env, args = split_task(task)
    return _family(task).game_title(env) + args


def task_names(task: str) -> list[str]:
    """What a user may call it: its name or its title, with or without the digest of their code."""
    env, args = split_task(task)
    return [name for each in (task, without_digest(env) + args) for name in (each, task_title(each))]


@cache
def _family(task: str) -> Family:
    return family_of(split_task(task)[0])
