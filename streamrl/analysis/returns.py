"""A trial's score and learning curve, as `train`, reports, `select`, halving, Tune and W&B all give them.

The score is the mean return over the last tenth of the steps: of the evaluations if the trial has any, and of
the training episodes if not. From the step where a run diverged, it counts as a random policy. Nothing here
looks at any other trial.
"""

import math
from bisect import bisect_right
from typing import Literal, NamedTuple

import numpy as np

from streamrl.analysis.random_policy import random_score
from streamrl.records.record import TrialRecord
from streamrl.settings import Config

type Basis = Literal["episodes", "evaluations", "earlier", "unfinished", "estimated", "unseen", "diverged"]

BASES: dict[Basis, str] = {
    "episodes": "in the last tenth",
    "evaluations": "in the last tenth's evaluations",
    "earlier": "in the last episodes to end, since none ended in the last tenth",
    "unfinished": "so far in the episodes in progress, since none ended in the last tenth",
    "estimated": "so far in the episodes in progress, estimated from the reward per step of those that ended",
    "unseen": "of a random policy, since no episode ended and those in progress were not recorded",
    "diverged": "in the last tenth, as a random policy from where it diverged",
}
WINDOWS = (50, 20, 10)
_EPISODES_FOR_A_RATE = 100


class Score(NamedTuple):
    value: float  # raw; NaN for a run that has not got that far
    basis: Basis = "episodes"

    def sentence(self) -> str:
        return f"Mean return {self.value:.4g} {BASES[self.basis]}"


class Curve(NamedTuple):
    steps: np.ndarray
    returns: np.ndarray  # NaN where no episode ended, or the run has not got that far


def is_evaluated(config: Config) -> bool:
    return 0 < int(config.get("eval_every", 0)) <= int(config.get("steps", 0))


def final_score(record: TrialRecord) -> Score:
    return score_at(record, int(record.config["steps"])) if record.finished else Score(math.nan)


def score_at(record: TrialRecord, step: int) -> Score:
    """The score of a run that ended at `step`. Training further doesn't change it."""
    steps = int(record.config["steps"])
    step, diverged_at = min(step, steps), _diverged_at(record)
    if record.step < step and not record.finished:
        return Score(math.nan)
    if diverged_at <= 0.9 * step:
        return Score(random_score(record), "diverged")
    if is_evaluated(record.config):
        due, means = _evaluations(record, step)
        last = means[due > 0.9 * step]
        if diverged_at <= step:
            return Score(float(last.mean()) if len(last) else random_score(record), "diverged")
        if len(means):
            return Score(float(last.mean() if len(last) else means[-1]), "evaluations")
    # PPO's last rollout may overshoot `steps`, and its episodes count.
    until = step if step < steps else max(step, record.step)
    at, returns = _returns_after(record, "episodes", 0.9 * step)
    last = returns[at <= until]
    score = Score(float(last.mean())) if len(last) else _without_an_ending(record, until)
    if diverged_at > step:
        return score
    alive = share_alive(record, np.array(step), step / 10)
    return Score(float(blend(np.array(score.value), alive, random_score(record))), "diverged")


def _without_an_ending(record: TrialRecord, step: int) -> Score:
    """Episodes in progress are the better evidence once they have outlasted the last ones to end."""
    streams = int(record.config.get("num_envs", 1))
    episodes = record.table("episodes")
    episodes = episodes[np.isfinite(episodes["return"]) & (episodes["step"] <= step)]
    returns, lengths = episodes["return"].to_numpy(), episodes["length"].to_numpy(float)
    telemetry = record.table("telemetry")
    rows = telemetry[telemetry["step"] <= step].reindex(columns=["unfinished_return", "unfinished_length"])
    so_far, length = rows.iloc[-1] if len(rows) else (math.nan, math.nan)
    if not math.isfinite(so_far):
        restarts = [a["step"] for a in record.attempts if not a["exact"] and a["step"] < step]
        length = min(step - lengths.sum(), step - max(restarts, default=0)) / streams
    if len(returns) and length <= lengths[-streams:].mean():
        return Score(float(returns[-streams:].mean()), "earlier")
    if math.isfinite(so_far):
        return Score(float(so_far), "unfinished")
    if not len(returns):
        return Score(random_score(record), "unseen")
    rate = _reward_per_step(returns[-_EPISODES_FOR_A_RATE:], lengths[-_EPISODES_FOR_A_RATE:])
    return Score(float(rate * length), "estimated")


def _reward_per_step(returns: np.ndarray, lengths: np.ndarray) -> float:
    """The slope of return on length, which leaves out whatever is paid only when an episode ends."""
    spread = lengths - lengths.mean()
    return spread @ returns / (spread @ spread) if spread.any() else returns.mean() / lengths.mean()


def curves(record: TrialRecord, span: int) -> tuple[Curve, ...]:
    """One history at several resolutions, the finest first. Training curves cover `span` steps."""
    if is_evaluated(record.config):
        steps, every = int(record.config["steps"]), int(record.config["eval_every"])
        stride = math.ceil(steps // every / WINDOWS[0])
        ends = np.arange(every, steps + 1, every, dtype=float)[::-stride][::-1]
        return (Curve(ends, window_means(*_evaluations(record, steps), ends)),)
    at, returns = _finite(*record.table("episodes")[["step", "return"]].to_numpy(float).T)
    random = random_score(record) if record.state == "diverged" else math.nan
    found = []
    for count in WINDOWS:
        ends = span * np.arange(1.0, count + 1) / count
        means = window_means(at, returns, ends)
        means = blend(means, share_alive(record, ends, span / count), random)
        found.append(Curve(ends, means if record.finished else np.where(ends <= record.step, means, np.nan)))
    return tuple(found)


def share_alive(record: TrialRecord, ends: np.ndarray, width: float) -> np.ndarray:
    """The share of each window of steps that came before the run diverged."""
    return np.clip(1 - (ends - _diverged_at(record)) / width, 0, 1)


def blend(observed: np.ndarray, alive: np.ndarray, random: float | np.ndarray) -> np.ndarray:
    """A window's value when a run learned for the share `alive` of it, and then diverged."""
    mixed = np.where(np.isnan(observed), random, alive * observed + (1 - alive) * random)
    return np.where(alive < 1, mixed, observed)


def window_means(at: np.ndarray, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The mean in each window (previous end, end], or NaN. The last also takes what overshoots it."""
    window = np.searchsorted(ends[:-1], at)
    counts = np.bincount(window, minlength=len(ends))
    return np.bincount(window, values, minlength=len(ends)) / np.where(counts, counts, np.nan)


def _evaluations(record: TrialRecord, step: int) -> tuple[np.ndarray, np.ndarray]:
    """The steps up to `step` at which evaluations fell due, and their mean returns."""
    every = int(record.config["eval_every"])
    due = np.arange(every, int(record.config["steps"]) + 1, every)
    played, returns = _returns_after(record, "evaluations", -1)
    # PPO evaluates at the end of the rollout in which an evaluation fell due.
    means = window_means(played // every * every, returns, due)
    if (lost := (due >= _diverged_at(record)) & (due <= step) & np.isnan(means)).any():
        means[lost] = random_score(record)
    kept = ~np.isnan(means) & (due <= step)
    return due[kept], means[kept]


def _diverged_at(record: TrialRecord) -> float:
    return record.step if record.state == "diverged" else math.inf


def _returns_after(record: TrialRecord, table: str, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Parses only the rows past `step`, and makes no DataFrame, which would be most of a report's time."""
    header, _, data = record.csv(table).partition(b"\n")

    def step_at(offset: int) -> float:
        start = data.rfind(b"\n", 0, offset) + 1
        return float(data[start : data.index(b",", start)])

    rows = data[bisect_right(range(len(data)), step, key=step_at) :]
    if not rows:
        return np.empty(0), np.empty(0)
    lines = rows.replace(b",,", b",nan,").replace(b",\n", b",nan\n").splitlines()
    columns = 0, header.split(b",").index(b"return")
    return _finite(*np.loadtxt(lines, delimiter=",", usecols=columns, ndmin=2, unpack=True))


def _finite(at: np.ndarray, returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Less the episode whose non-finite reward made a run diverge."""
    return at[np.isfinite(returns)], returns[np.isfinite(returns)]
