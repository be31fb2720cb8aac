"""A trial's learning curve and score, as reports, `select` and W&B all give them.

The score is the mean over the last tenth of the steps: of the evaluations if the trial has any, and of the
training episodes if not. From the step where a run diverged, it counts as a random policy.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamrl.records.record import TrialRecord
from streamrl.settings import Config

if TYPE_CHECKING:
    import pandas as pd

_WINDOWS = (50, 20, 10)


class Curve(NamedTuple):
    steps: np.ndarray
    returns: np.ndarray  # NaN where no episode ended, or the run has not got that far


def is_evaluated(config: Config) -> bool:
    return 0 < int(config.get("eval_every", 0)) <= int(config.get("steps", 0))


def curves_and_score(record: TrialRecord, random: float, span: int = 0) -> tuple[tuple[Curve, ...], float]:
    """One history at several resolutions, the finest first, and the score (NaN where there is none).

    `random` is a random policy's return. Training curves cover `span` steps, or else the trial's.
    """
    if is_evaluated(record.config):
        curve, score = _from_evaluations(record, random)
        curves: tuple[Curve, ...] = (curve,)
    else:
        at, returns = _finite(record.table("episodes"))
        steps = int(record.config["steps"])
        curves = tuple(_from_training(record, at, returns, span or steps, n, random) for n in _WINDOWS)
        score = _from_training(record, at, returns, steps, 10, random).returns[-1]
    return curves, float(score) if record.finished else math.nan


def share_alive(record: TrialRecord, ends: np.ndarray, width: float) -> np.ndarray:
    """The share of each window of steps that came before the run diverged."""
    return np.clip(1 - (ends - _diverged_at(record)) / width, 0, 1)


def blend(observed: np.ndarray, alive: np.ndarray, random: float | np.ndarray) -> np.ndarray:
    """A window's value when a run learned for the share `alive` of it, and then diverged."""
    mixed = np.where(np.isnan(observed), random, alive * observed + (1 - alive) * random)
    return np.where(alive < 1, mixed, observed)


def _from_training(
    record: TrialRecord, at: np.ndarray, returns: np.ndarray, steps: int, windows: int, random: float
) -> Curve:
    ends = steps * np.arange(1, windows + 1) / windows
    means = blend(_window_means(at, returns, ends), share_alive(record, ends, steps / windows), random)
    return Curve(ends, means if record.finished else np.where(ends <= record.step, means, np.nan))


def _from_evaluations(record: TrialRecord, random: float) -> tuple[Curve, float]:
    steps, every = int(record.config["steps"]), int(record.config["eval_every"])
    due = np.arange(every, steps + 1, every)
    played, scores = _finite(record.table("evaluations"))
    # PPO evaluates at the end of the rollout in which an evaluation fell due.
    means = _window_means(played // every * every, scores, due)
    means[(due >= _diverged_at(record)) & np.isnan(means)] = random
    at, returns = due[~np.isnan(means)], means[~np.isnan(means)]
    stride = math.ceil(len(due) / _WINDOWS[0])
    ends = due[::-stride][::-1]
    last = returns[at > 0.9 * steps]
    if not len(last):  # none fell due in the last tenth
        last = np.array([random]) if record.state == "diverged" else returns[-1:]
    return Curve(ends, _window_means(at, returns, ends)), last.mean() if len(last) else math.nan


def _diverged_at(record: TrialRecord) -> float:
    return record.step if record.state == "diverged" else math.inf


def _finite(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Steps and returns, less the episode whose non-finite reward made a run diverge."""
    at, returns = table["step"].to_numpy(float), table["return"].to_numpy(float)
    kept = np.isfinite(returns)
    return at[kept], returns[kept]


def _window_means(at: np.ndarray, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The mean in each window (previous end, end], or NaN. The last also takes what overshoots it."""
    window = np.searchsorted(ends[:-1], at)
    counts = np.bincount(window, minlength=len(ends))
    return np.bincount(window, values, minlength=len(ends)) / np.where(counts, counts, np.nan)
