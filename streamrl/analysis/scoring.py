"""From a trial's records to its score and learning curve.

The score is the mean over the last tenth of the steps: of the evaluations if the trial has any, and of the
training episodes if not. From the step where a run diverged, it counts as a random policy.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from streamrl.analysis.results import Curve, Outcome, Run
from streamrl.games import CRAFTAX_ACHIEVEMENTS, REFERENCE_SCORES, family
from streamrl.records import TrialRecord
from streamrl.settings import Config, is_batched

NORMS = ("grad_norm", "update_norm", "max_update")
_WINDOWS = (50, 20, 10)  # the last of ten windows is the last tenth

_UNTRAINED_EPISODES, _UNTRAINED_RUNS = 10, 20
_OUTCOMES: dict[str, Outcome] = {"done": "done", "diverged": "diverged", "failed": "failed"}


def is_evaluated(config: Config) -> bool:
    return 0 < int(config.get("eval_every", 0)) <= int(config.get("steps", 0))


def random_policy(records: Sequence[TrialRecord]) -> pd.DataFrame:
    """Episodes that stand for a random policy on the one environment of `records`.

    Where no score is published, these are the runs' first episodes, played before they had learned.
    """
    env = str(records[0].config["env"])
    if env in REFERENCE_SCORES:
        return pd.DataFrame({"return": [REFERENCE_SCORES[env][0]]})
    started = sorted((record for record in records if record.step), key=lambda r: (r.config["seed"], r.id))
    first = [record.table("episodes").head(_UNTRAINED_EPISODES) for record in started[:_UNTRAINED_RUNS]]
    played = [episodes for episodes in first if len(episodes)]
    return pd.concat(played) if played else pd.DataFrame({"return": [], "achievements": []})


def score_run(record: TrialRecord, random_episodes: Callable[[], pd.DataFrame]) -> Run:
    config = record.config
    outcome = _OUTCOMES.get(record.state, "short" if record.step else "missing")
    run = Run(record.id, str(config["env"]), int(config["seed"]), outcome, step=record.step)
    run = replace(run, error=(record.error or "") if outcome == "failed" else "")
    if not record.step and outcome != "diverged":
        return run

    steps = int(config["steps"])
    diverged = outcome == "diverged"
    diverged_at = record.step if diverged else math.inf
    random = random_episodes()["return"].mean() if diverged else math.nan
    is_craftax = family(run.env) == "craftax"
    episodes = record.table("episodes") if is_craftax or not is_evaluated(config) else None
    if is_evaluated(config):
        curve, score = _from_evaluations(record.table("evaluations"), config, diverged_at, random)
        run = replace(run, curves=(curve,))
    else:
        reached = steps if outcome in ("done", "diverged") else record.step
        curves = tuple(_training_curve(episodes, steps, n, reached, diverged_at, random) for n in _WINDOWS)
        run, score = replace(run, curves=curves), curves[-1].returns[-1]
    if is_batched(config):
        run = replace(run, profile=_mean_profile(record.table("profile")))
    if outcome not in ("done", "diverged"):
        return run
    if math.isnan(score):
        return run if diverged else replace(run, outcome="unscored")
    if episodes is not None and is_craftax:
        rates = _success_percent(episodes[episodes["step"] > 0.9 * steps])
        if diverged:
            alive = np.clip((diverged_at - 0.9 * steps) / (0.1 * steps), 0, 1)
            rates = _blend(rates, alive, _success_percent(random_episodes()))
        run = replace(run, achievements=None if np.isnan(rates).any() else rates)
    return replace(run, score=float(score))


def _training_curve(
    episodes: pd.DataFrame, steps: int, windows: int, reached: int, diverged_at: float, random: float
) -> Curve:
    ends = steps * np.arange(1, windows + 1) / windows
    means = _window_means(episodes["step"].to_numpy(float), episodes["return"].to_numpy(float), ends)
    alive = np.clip(1 - (ends - diverged_at) * windows / steps, 0, 1)
    return Curve(ends, np.where(ends <= reached, _blend(means, alive, random), np.nan))


def _from_evaluations(
    evaluations: pd.DataFrame, config: Config, diverged_at: float, random: float
) -> tuple[Curve, float]:
    steps, every = int(config["steps"]), int(config["eval_every"])
    due = np.arange(every, steps + 1, every)
    # PPO evaluates at the end of the rollout in which an evaluation fell due.
    was_due = evaluations["step"].to_numpy(float) // every * every
    means = _window_means(was_due, evaluations["return"].to_numpy(float), due)
    means[(due >= diverged_at) & np.isnan(means)] = random
    at, returns = due[~np.isnan(means)], means[~np.isnan(means)]
    stride = math.ceil(len(due) / _WINDOWS[0])
    ends = due[::-stride][::-1]
    last = returns[at > 0.9 * steps] if (at > 0.9 * steps).any() else returns[-1:]
    return Curve(ends, _window_means(at, returns, ends)), last.mean() if len(last) else math.nan


def _window_means(at: np.ndarray, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The mean in each window (previous end, end], or NaN. The last also takes what overshoots it."""
    window = np.searchsorted(ends[:-1], at)
    counts = np.bincount(window, minlength=len(ends))
    return np.bincount(window, values, minlength=len(ends)) / np.where(counts, counts, np.nan)


def _blend(observed: np.ndarray, alive: np.ndarray, random: float | np.ndarray) -> np.ndarray:
    """A window's value when a run learned for the share `alive` of it, and then diverged."""
    mixed = np.where(np.isnan(observed), random, alive * observed + (1 - alive) * random)
    return np.where(alive < 1, mixed, observed)


def _success_percent(episodes: pd.DataFrame) -> np.ndarray:
    masks = episodes["achievements"].to_numpy(np.int64)
    unlocked = [np.count_nonzero(masks & (1 << bit)) for bit in range(len(CRAFTAX_ACHIEVEMENTS))]
    return 100 * np.array(unlocked) / (len(masks) or np.nan)


def _mean_profile(profile: pd.DataFrame) -> pd.DataFrame | None:
    """The mean over all of a run's stationary periods, from rows that each cover a number of them."""
    finite = profile.replace([np.inf, -np.inf], np.nan).dropna()
    if finite.empty:
        return None
    totals = finite[list(NORMS)].mul(finite["periods"], axis=0).groupby(finite["position"]).sum()
    return totals.div(finite["periods"].groupby(finite["position"]).sum(), axis=0)
