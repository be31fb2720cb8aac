"""What a trial looks like in W&B: its names, settings, history and summary."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from streamrl.analysis.identity import arguments_of, protocol_of, settings_of, task_of
from streamrl.analysis.returns import final_score
from streamrl.analysis.scales import reference
from streamrl.records import TrialRecord
from streamrl.records.cuts import Cut

# The settings that the papers study, which a group's name spells out.
STUDIED = ("beta0", "eps", "lr", "lam", "adam_reset", "trace_reset")

History = dict[int, dict[str, float]]  # agent step -> metrics, in the order of the steps


class Progress(NamedTuple):
    """How far a trial, or a copy of it, has come."""

    step: int
    state: str

    @classmethod
    def of(cls, record: TrialRecord) -> Progress:
        return cls(record.checkpoint_step, record.state)

    def covers(self, other: Progress) -> bool:
        """Whether `other` has nothing to add. An older copy of a folder must not set a run back."""
        if self.step != other.step:
            return self.step > other.step
        return self.state in (other.state, "done", "diverged")


def run_id(record: TrialRecord) -> str:
    """The same in a moved or copied folder, but not for the same settings trained anew.

    Two trainings may differ (another CPU, an inexact resume, a fixed bug), and must not be spliced.
    """
    return f"{record.id}-{_digest(record.attempts[0]['time'])}"


def group(record: TrialRecord) -> str:
    """Names a configuration across seeds and games. It stays the same when the sweep is extended."""
    config = record.config
    studied = " ".join(f"{key}={_brief(config[key])}" for key in STUDIED if key in config)
    digest = _digest([settings_of(record), protocol_of(record, arguments_of(record))])
    # With one name, W&B would average the runs of two versions of the algorithm.
    return f"{_method(record)} {studied}"[:106].rstrip() + f" {digest} {record.algorithm[-12:]}".rstrip()


class Description(TypedDict):
    """The arguments of `wandb.init` that say what the run is."""

    name: str
    group: str
    job_type: str
    config: dict[str, object]


def description(record: TrialRecord) -> Description:
    task = task_of(record)
    about = {"trial": record.id, "variant": record.variant, "protocol": record.protocol}
    origin: dict[str, object] = {"algorithm": record.algorithm, "versions": record.versions}
    origin |= {"continued_from": record.continued_from[0]} if record.continued_from else {}
    return {
        "name": f"{_method(record)} {task} seed {record.config['seed']}"[:128],
        "group": group(record),
        "job_type": task[:64],
        "config": {**record.config, **about, **origin},
    }


def curve_key(table: str, task: str) -> str:
    """A workspace's panels can't filter runs, so each game's curve has a metric of its own."""
    return f"{table}/" + re.sub(r"[^\w-]+", "_", task.removesuffix("]"))


def telemetry_key(column: str) -> str:
    """W&B reads a dot, as in `grad_norm/actor.dense1`, as a path into a nested value."""
    return "telemetry/" + column.replace(".", "_")


def history(record: TrialRecord) -> History:
    """Committed rows only. W&B can't take a step back, and a resume replaces the rows past a checkpoint."""
    task = task_of(record)
    rows: History = defaultdict(dict)
    telemetry = record.table("telemetry", committed_only=True).set_index("step")
    keys = [curve_key("return", task) if name == "mean_return" else telemetry_key(name) for name in telemetry]
    for step, *values in telemetry.itertuples(name=None):
        rows[step] |= {key: value for key, value in zip(keys, values, strict=True) if math.isfinite(value)}
    evaluations = record.table("evaluations", committed_only=True)
    for step, mean in evaluations.groupby("step")["return"].mean().items():
        rows[step][curve_key("evaluation", task)] = mean
    if record.config["eval_every"] and not record.finished:
        rows.pop(record.checkpoint_step, None)  # a checkpoint may come just before that step's evaluation
    return dict(sorted(rows.items()))


def summary(record: TrialRecord, rows: History, cuts: Sequence[Cut] = ()) -> dict[str, object]:
    """`cuts` are those of the trial's folder."""
    values = {
        "rows": len(rows),
        "attempts": len(record.attempts),
        "inexact_resumes": record.inexact_resumes,
        "error": record.error_summary,  # its traceback quotes code and paths
    }
    return Progress.of(record)._asdict() | values | _scores(record) | _pruning(record, cuts)


def _scores(record: TrialRecord) -> dict[str, float]:
    """`score` once it has finished, and `normalised_score` if the game has reference scores."""
    score = final_score(record).value
    zero, one = reference(task_of(record)) or (math.nan, math.nan)
    values = {"score": score, "normalised_score": (score - zero) / (one - zero)}
    return {name: value for name, value in values.items() if math.isfinite(value)}


def _pruning(record: TrialRecord, cuts: Sequence[Cut]) -> dict[str, float | None]:
    """Where halving stopped the trial's configuration, and by how much it missed the cut."""
    for cut in cuts if record.state == "pruned" else ():
        for own in (standing for standing in cut.pruned if record.id in standing.ids):
            last = cut.kept[-1].score if cut.kept else None
            margin = None if last is None or own.score is None else last - own.score
            return {"pruned_at": cut.step, "rung_score": own.score, "pruned_by": margin}
    # A trial that has gone on since must not keep them.
    return dict.fromkeys(("pruned_at", "rung_score", "pruned_by")) if record.paused_at else {}


def _method(record: TrialRecord) -> str:
    agent = str(record.config["agent"])
    return agent if record.variant in ("", agent) else f"{agent} {record.variant}"


def _brief(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]
