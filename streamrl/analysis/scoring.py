"""From a trial's records to a run: its outcome, score, curves, achievements and profile."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow

from streamrl.agents.table import is_batched
from streamrl.analysis.results import Outcome, Run
from streamrl.analysis.returns import blend, curves_and_score, share_alive
from streamrl.envs.games import CRAFTAX_ACHIEVEMENTS, REFERENCE_SCORES, family
from streamrl.errors import BadInput
from streamrl.records import TrialRecord

NORMS = ("grad_norm", "update_norm", "max_update")

_UNTRAINED_EPISODES, _UNTRAINED_RUNS = 10, 20
_OUTCOMES: dict[str, Outcome] = {"done": "done", "diverged": "diverged", "failed": "failed"}


def random_policy(records: Sequence[TrialRecord]) -> pd.DataFrame:
    """Episodes that stand for a random policy on the one environment of `records`.

    Where no score is published, these are the runs' first episodes, played before they had learned.
    """
    env = str(records[0].config["env"])
    if env in REFERENCE_SCORES:
        return pd.DataFrame({"return": [REFERENCE_SCORES[env][0]]})
    started = sorted((record for record in records if record.step), key=lambda r: (r.config["seed"], r.id))
    first = [record.table("episodes").head(_UNTRAINED_EPISODES) for record in started[:_UNTRAINED_RUNS]]
    played = [episodes[np.isfinite(episodes["return"])] for episodes in first if len(episodes)]
    return pd.concat(played) if played else pd.DataFrame({"return": [], "achievements": []})


def score_runs(records: Sequence[TrialRecord], random_on: Callable[[str], pd.DataFrame]) -> list[Run]:
    """One configuration's runs. Until one is done, their curves cover only the steps reached so far."""
    is_early = all(r.state != "done" for r in records) and any(r.step and not r.finished for r in records)
    span = max(record.step for record in records) if is_early else 0
    return [_run(record, partial(random_on, str(record.config["env"])), span) for record in records]


def _run(record: TrialRecord, random_episodes: Callable[[], pd.DataFrame], span: int) -> Run:
    outcome = _OUTCOMES.get(record.state, "short" if record.step else "missing")
    error = (record.error or "").partition("\n")[0] if outcome == "failed" else ""
    env, seed = str(record.config["env"]), int(record.config["seed"])
    run = Run(record.id, env, seed, outcome, step=record.step, error=error)
    if not record.step and not record.finished:
        return run
    try:
        random = random_episodes()["return"].mean() if outcome == "diverged" else math.nan
        curves, score = curves_and_score(record, random, span)
        profile = _mean_profile(record.table("profile")) if is_batched(record.config) else None
        has_achievements = family(env) == "craftax" and not math.isnan(score)
        achievements = _achievements(record, random_episodes) if has_achievements else None
    except pyarrow.ArrowInvalid as damage:
        raise BadInput(f"can't score {record.path}: a table is damaged ({damage})") from None
    if outcome == "done" and math.isnan(score):
        outcome = "unscored"
    return replace(
        run, outcome=outcome, score=score, curves=curves, profile=profile, achievements=achievements
    )


def _achievements(record: TrialRecord, random_episodes: Callable[[], pd.DataFrame]) -> np.ndarray | None:
    steps, episodes = int(record.config["steps"]), record.table("episodes")
    rates = _success_percent(episodes[episodes["step"] > 0.9 * steps])
    if record.state == "diverged":
        alive = share_alive(record, np.array(steps), steps / 10)
        rates = blend(rates, alive, _success_percent(random_episodes()))
    return None if np.isnan(rates).any() else rates


def _success_percent(episodes: pd.DataFrame) -> np.ndarray:
    masks = np.asarray(episodes.get("achievements", ()), np.int64)  # a table with no rows has no such column
    unlocked = [np.count_nonzero(masks & (1 << bit)) for bit in range(len(CRAFTAX_ACHIEVEMENTS))]
    return 100 * np.array(unlocked) / (len(masks) or np.nan)


def _mean_profile(profile: pd.DataFrame) -> pd.DataFrame | None:
    """The mean over all of a run's stationary periods, from rows that each cover a number of them."""
    finite = profile.replace([np.inf, -np.inf], np.nan).dropna()
    if finite.empty:
        return None
    totals = finite[list(NORMS)].mul(finite["periods"], axis=0).groupby(finite["position"]).sum()
    return totals.div(finite["periods"].groupby(finite["position"]).sum(), axis=0)
