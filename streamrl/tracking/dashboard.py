"""A W&B workspace that fits the trials of a run folder."""

import re
from collections.abc import Sequence

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from streamrl.analysis.diagnostics import by_layer, in_order
from streamrl.analysis.identity import grouped, task_of
from streamrl.analysis.scales import reference, task_title
from streamrl.records import TrialRecord
from streamrl.settings import OPERATIONAL, Value
from streamrl.tracking.content import STUDIED, curve_key, group, telemetry_key

Against = panels.BarPlot | panels.ScatterPlot

MOST_LINES = 100
_SYMBOLS = {"beta0": "β0", "eps": "ε", "lr": "η", "lam": "λ"}
_OF_EVERY_AGENT = ("grad_norm", "update_norm", "weight_norm", "dormant_share", "max_update", "td_error")
_LOGARITHMIC = {"grad_norm", "update_norm", "max_update", "trace_norm", "step_size"}


def workspace(records: Sequence[TrialRecord], entity: str, project: str, name: str) -> workspaces.Workspace:
    """Pending trials count too, so that the dashboard can be made as soon as a sweep has begun."""
    envs = sorted({task_of(record) for record in records})
    evaluated = sorted({task_of(record) for record in records if record.config["eval_every"]})
    lines = min(MOST_LINES, max(10, len({group(record) for record in records})))
    columns = _telemetry(records)
    sections: dict[str, Sequence[panels.LinePlot | Against]] = {
        "Training return": [_curve(task_title(env), curve_key("return", env), lines) for env in envs],
        "Evaluation return": [
            _curve(task_title(env), curve_key("evaluation", env), lines) for env in evaluated
        ],
        "Score against settings": _sensitivity(records, envs),
        "Halving": _halving(records),
        "Telemetry": [_measure(column, lines) for column in columns if not by_layer(column)],
        "Norms by layer": [_measure(column, lines) for column in columns if by_layer(column)],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=re.sub(r"[^\w .-]", "_", name),  # the library refuses symbols
        sections=[
            workspaces.Section(name=heading, panels=list(content), is_open=True)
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


def _measure(column: str, lines: int) -> panels.LinePlot:
    return _curve(column, telemetry_key(column), lines, column.partition("/")[0] in _LOGARITHMIC)


def _telemetry(records: Sequence[TrialRecord]) -> list[str]:
    """The columns that the trials have written, and the usual ones for those that have yet to start."""
    columns: list[str] = []
    for repeats in grouped(records, group).values():
        columns += in_order(max(repeats, key=lambda r: r.step).columns("telemetry")) or _OF_EVERY_AGENT
    return [*in_order(columns), "steps_per_second"]


def _halving(records: Sequence[TrialRecord]) -> list[Against]:
    if not any(record.paused_at or record.state == "pruned" for record in records):
        return []
    x, y = panels.SummaryMetric("pruned_at"), panels.SummaryMetric("pruned_by")
    return [
        panels.ScatterPlot(title="How far each pruned configuration was from the cut", x=x, y=y, log_x=True)
    ]


def _sensitivity(records: Sequence[TrialRecord], envs: Sequence[str]) -> list[Against]:
    """A panel for each setting that the papers study, and for any other that the sweep varies."""
    score = "normalised_score" if all(map(reference, envs)) else "score"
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
