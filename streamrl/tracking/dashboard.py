"""A W&B workspace that fits the trials of a run folder."""

import re
from collections.abc import Sequence
from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from streamrl.agents.table import is_batched
from streamrl.envs.games import REFERENCE_SCORES, title
from streamrl.records import COLUMNS, TrialRecord
from streamrl.settings import OPERATIONAL, Value
from streamrl.tracking.content import STUDIED, curve_key, group

Against = panels.BarPlot | panels.ScatterPlot

MOST_LINES = 100
_SYMBOLS = {"beta0": "β0", "eps": "ε", "lr": "η", "lam": "λ"}
_TELEMETRY = ("grad_norm", "update_norm", "max_update", "td_error", "q_value", "steps_per_second")
_STREAMING_TELEMETRY = ("trace_norm", "step_size")
_LOGARITHMIC = {"grad_norm", "update_norm", "max_update", "trace_norm", "step_size"}


def workspace(records: Sequence[TrialRecord], entity: str, project: str, name: str) -> workspaces.Workspace:
    """Pending trials count too, so that the dashboard can be made as soon as a sweep has begun."""
    envs = sorted({str(record.config["env"]) for record in records})
    evaluated = sorted({str(record.config["env"]) for record in records if record.config["eval_every"]})
    lines = min(MOST_LINES, max(10, len({group(record) for record in records})))
    sections: dict[str, list[Any]] = {
        "Training return": [_curve(title(env), curve_key("return", env), lines) for env in envs],
        "Evaluation return": [_curve(title(env), curve_key("evaluation", env), lines) for env in evaluated],
        "Score against settings": _sensitivity(records, envs),
        "Telemetry": [
            _curve(column, f"telemetry/{column}", lines, column in _LOGARITHMIC)
            for column in _telemetry(records)
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=re.sub(r"[^\w .-]", "_", name),  # the library refuses symbols
        sections=[
            workspaces.Section(name=heading, panels=content, is_open=True)
            for heading, content in sections.items()
            if content
        ],
        settings=workspaces.WorkspaceSettings(max_runs=lines),
        runset_settings=workspaces.RunsetSettings(groupby=[workspaces.Metric("Group")]),
    )


def _curve(heading: str, metric: str, lines: int, log_y: bool = False) -> panels.LinePlot:
    return panels.LinePlot(
        title=heading,
        x="Step",
        title_x="Agent steps",
        y=[metric],
        log_y=log_y,
        groupby=panels.Metric("Group"),
        groupby_aggfunc="mean",
        groupby_rangefunc="stderr",
        max_runs_to_show=lines,
    )


def _telemetry(records: Sequence[TrialRecord]) -> list[str]:
    """The columns that the trials have written, and the usual ones for those that have yet to start."""
    columns: list[str] = []
    for record in {record.config["agent"]: record for record in sorted(records, key=_step)}.values():
        written = record.columns("telemetry")
        usual = _TELEMETRY if is_batched(record.config) else _TELEMETRY + _STREAMING_TELEMETRY
        columns += usual if written == list(COLUMNS["telemetry"]) else written
    shown = [column for column in dict.fromkeys(columns) if column not in ("step", "mean_return", "episodes")]
    return sorted(shown, key=lambda column: column not in _LOGARITHMIC)


def _step(record: TrialRecord) -> int:
    return record.step


def _sensitivity(records: Sequence[TrialRecord], envs: Sequence[str]) -> list[Against]:
    """A panel for each setting that the papers study, and for any other that the sweep varies."""
    score = "normalised_score" if all(env in REFERENCE_SCORES for env in envs) else "score"
    values: dict[str, set[Value]] = {key: set() for key in STUDIED}
    within: dict[tuple[Value, Value, str], set[Value]] = {}  # defaults differ by agent and game
    for record in records:
        for key, value in record.config.items():
            values.setdefault(key, set()).add(value)
            within.setdefault((record.config["agent"], record.config["env"], key), set()).add(value)
    swept = {key for (_, _, key), seen in within.items() if len(seen) > 1} - {"seed", *OPERATIONAL}
    keys = [key for key in values if key in swept or (key in STUDIED and values[key])]
    return [_against(key, values[key], score) for key in sorted(keys, key=lambda key: key not in swept)]


def _against(key: str, values: set[Value], score: str) -> Against:
    heading = f"{score.replace('_', ' ').capitalize()} against {_SYMBOLS.get(key, key)}"
    numbers = [value for value in values if not isinstance(value, str | bool)]
    if len(numbers) < len(values):
        return panels.BarPlot(
            title=heading,
            metrics=[score],
            groupby=panels.Config(key),
            groupby_aggfunc="mean",
            groupby_rangefunc="stderr",
        )
    return panels.ScatterPlot(
        title=heading,
        x=panels.Config(key),
        y=panels.SummaryMetric(score),
        log_x=0 < 10 * min(numbers) <= max(numbers),
    )
