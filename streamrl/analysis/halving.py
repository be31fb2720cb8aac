"""Ranks whole configurations part way through training, for successive halving."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrl.analysis.identity import configuration_key, grouped, task_of
from streamrl.analysis.returns import score_at
from streamrl.analysis.scales import scale_of
from streamrl.analysis.statistics import ranking_values
from streamrl.records.record import TrialRecord


class Standing(NamedTuple):
    """A configuration's trials, and its score across their seeds and tasks."""

    ids: tuple[str, ...]
    score: float | None  # None if one of its tasks has no run that got this far


def rank_at(records: Sequence[TrialRecord], step: int) -> list[Standing]:
    """One method's configurations, the best first, as a report would rank runs that ended at `step`.

    Neither rows past `step` nor the order of `records` changes the result. Where the tasks have a scale, a
    configuration's score is its IQM, whatever its rivals; where they have none, it is its win rate.
    """
    groups = [group for _, group in sorted(grouped(records, configuration_key).items())]
    scores = [scores_by_task(group, step) for group in groups]
    complete = [place for place, by_task in enumerate(scores) if all(map(len, by_task.values()))]
    values: dict[int, float] = {}
    for tasks, places in grouped(complete, lambda place: tuple(scores[place])).items():
        found = ranking_values([list(scores[place].values()) for place in places], tasks, scale_of(tasks))
        values |= zip(places, found, strict=True)
    order = sorted(range(len(groups)), key=lambda place: -values.get(place, -np.inf))
    return [Standing(tuple(sorted(r.id for r in groups[place])), values.get(place)) for place in order]


def scores_by_task(records: Sequence[TrialRecord], step: int) -> dict[str, np.ndarray]:
    scores = {
        task: np.array([score_at(record, step).value for record in repeats])
        for task, repeats in sorted(grouped(records, task_of).items())
    }
    return {task: values[~np.isnan(values)] for task, values in scores.items()}
