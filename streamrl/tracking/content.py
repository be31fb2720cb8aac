"""What a trial looks like in W&B: its names, settings, history and summary."""

import hashlib
import json
import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

from streamrl.analysis.returns import curves_and_score
from streamrl.envs.games import REFERENCE_SCORES
from streamrl.records import TrialRecord
from streamrl.settings import OPERATIONAL

# The settings that the papers study, which a group's name spells out.
STUDIED = ("beta0", "eps", "lr", "lam", "adam_reset", "trace_reset")

History = dict[int, dict[str, float]]  # agent step -> metrics, in the order of the steps


class Mark(NamedTuple):
    """How far a trial, or a copy of it, has come."""

    step: int
    state: str

    @classmethod
    def of(cls, record: TrialRecord) -> Mark:
        return cls(record.checkpoint_step, record.state)

    def covers(self, other: Mark) -> bool:
        """Whether `other` has nothing to add. An older copy of a folder must not set a run back."""
        if self.step != other.step:
            return self.step > other.step
        return self.state in (other.state, "done", "diverged")


def run_id(record: TrialRecord) -> str:
    """The same in a moved or copied folder, but not for the same settings trained anew.

    Two trainings may differ (another CPU, an inexact resume, a mended bug), and must not be spliced.
    """
    return f"{record.id}-{_digest(record.attempts[0]['time'])}"


def group(record: TrialRecord) -> str:
    """Names a configuration across seeds and games. It stays the same when the sweep is extended."""
    config = {key: value for key, value in record.config.items() if key not in {"seed", "env", *OPERATIONAL}}
    studied = " ".join(f"{key}={_brief(config[key])}" for key in STUDIED if key in config)
    return f"{_method(record)} {studied}"[:120].rstrip() + f" {_digest([config, record.protocol])}"


def description(record: TrialRecord) -> dict[str, Any]:
    """The arguments of `wandb.init` that say what the run is."""
    env = str(record.config["env"])
    about = {"trial": record.id, "variant": record.variant, "protocol": record.protocol}
    return {
        "name": f"{_method(record)} {env} seed {record.config['seed']}"[:128],
        "group": group(record),
        "job_type": env[:64],
        "config": record.config | about | {"versions": record.versions},
    }


def curve_key(table: str, env: str) -> str:
    """A workspace's panels can't filter runs, so each game's curve has a metric of its own."""
    return f"{table}/" + re.sub(r"[^\w-]+", "_", env)


def history(record: TrialRecord) -> History:
    """Committed rows only. W&B can't take a step back, and a resume replaces the rows past a checkpoint."""
    env = str(record.config["env"])
    rows: History = defaultdict(dict)
    telemetry = record.table("telemetry", committed_only=True).set_index("step")
    keys = [curve_key("return", env) if name == "mean_return" else f"telemetry/{name}" for name in telemetry]
    for step, *values in telemetry.itertuples(name=None):
        rows[step] |= {key: value for key, value in zip(keys, values, strict=True) if math.isfinite(value)}
    evaluations = record.table("evaluations", committed_only=True)
    for step, mean in evaluations.groupby("step")["return"].mean().items():
        rows[step][curve_key("evaluation", env)] = mean
    if record.config["eval_every"] and not record.finished:
        rows.pop(record.checkpoint_step, None)  # a checkpoint may come just before that step's evaluation
    return dict(sorted(rows.items()))


def summary(record: TrialRecord, rows: History) -> dict[str, Any]:
    values: dict[str, Any] = Mark.of(record)._asdict() | {
        "rows": len(rows),
        "attempts": len(record.attempts),
        "inexact_resumes": record.inexact_resumes,
        "error": (record.error or "").partition("\n")[0],  # its traceback quotes code and paths
    }
    return values | (_scores(record) if record.finished else {})


def _scores(record: TrialRecord) -> dict[str, float]:
    """`score` if there is one, and `normalised_score` if the game has reference scores."""
    random, human = REFERENCE_SCORES.get(str(record.config["env"]), (math.nan, math.nan))
    _, score = curves_and_score(record, random)
    values = {"score": score, "normalised_score": (score - random) / (human - random)}
    return {name: value for name, value in values.items() if math.isfinite(value)}


def _method(record: TrialRecord) -> str:
    agent = str(record.config["agent"])
    return agent if record.variant in ("", agent) else f"{agent} {record.variant}"


def _brief(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]
