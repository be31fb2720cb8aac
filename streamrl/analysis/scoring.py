"""From a trial's records to a run: its outcome, score and achievements."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from streamrl.analysis.identity import task_of
from streamrl.analysis.results import Outcome, Run
from streamrl.analysis.returns import blend, final_score, share_alive
from streamrl.envs.craftax import CRAFTAX_ACHIEVEMENTS
from streamrl.errors import BadInput
from streamrl.records import TrialRecord

_UNTRAINED_EPISODES = 10
_OUTCOMES: dict[str, Outcome] = {
    "done": "done",
    "diverged": "diverged",
    "failed": "failed",
    "pruned": "pruned",
}


@contextmanager
def reading(record: TrialRecord) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except ValueError as damage:
        raise BadInput(f"can't read {record.path}: a table is damaged ({damage})") from None


def run_of(record: TrialRecord, conflict: str = "") -> Run:
    outcome = _OUTCOMES.get(record.state, "short" if record.step else "missing")
    with reading(record):
        score, basis = final_score(record)
        has_achievements = not math.isnan(score) and "achievements" in record.columns("episodes")
        achievements = _achievements(record) if has_achievements else None
    if record.finished and math.isnan(score):
        outcome = "unscored"
    seed = int(record.config["seed"])
    return Run(record.id, task_of(record), seed, outcome, score, basis, record, achievements, conflict)


def _achievements(record: TrialRecord) -> np.ndarray | None:
    """Once a run has diverged, its own first episodes stand for a random policy's."""
    steps, episodes = int(record.config["steps"]), record.table("episodes")
    rates = _success_percent(episodes[episodes["step"] > 0.9 * steps])
    if record.state == "diverged":
        alive = share_alive(record, np.array(steps), steps / 10)
        rates = blend(rates, alive, _success_percent(episodes.head(_UNTRAINED_EPISODES)))
    return None if np.isnan(rates).any() else rates


def _success_percent(episodes: pd.DataFrame) -> np.ndarray:
    masks = episodes["achievements"].to_numpy(np.int64)
    unlocked = [np.count_nonzero(masks & (1 << bit)) for bit in range(len(CRAFTAX_ACHIEVEMENTS))]
    return 100 * np.array(unlocked) / (len(masks) or np.nan)
