"""Run folders as tidy DataFrames, for figures and statistics of your own."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from streamrl.analysis.filters import Filter
from streamrl.analysis.results import Configuration, Run
from streamrl.analysis.returns import curves
from streamrl.analysis.scales import reference
from streamrl.analysis.scoring import reading
from streamrl.analysis.sources import Sources
from streamrl.errors import BadInput, unknown
from streamrl.paths import expanded
from streamrl.records import COLUMNS, TrialRecord
from streamrl.settings import Value

type TableName = Literal["trials", "curves", "telemetry", "episodes", "evaluations", "profile"]

_FIRST = ("trial", "method", "configuration", "agent", "env", "task", "seed")


def load_results(
    *folders: str | os.PathLike[str],
    table: TableName = "trials",
    where: Mapping[str, Value | Sequence[Value]] | None = None,
) -> pd.DataFrame:
    """A row for each trial: its settings, its `state`, and its `score` and `normalised_score` as in a report.

    `table="curves"` gives a row for each point of each trial's learning curve instead, and the name of a
    stored table, such as `telemetry`, gives its rows. Those carry the settings that vary between trials.
    `where={"env": "minatar/breakout", "lr": [0.1, 1]}` filters as a report does.
    """
    if table not in (names := ("trials", "curves", *COLUMNS)):
        raise unknown("table", table, names)
    if not folders:
        raise BadInput("load_results needs a run folder")
    filters = [
        Filter(key, tuple(map(str, values if isinstance(values, list | tuple | set) else [values])))
        for key, values in (where or {}).items()
    ]
    sources = Sources.read([expanded(folder) for folder in folders]).only(filters)
    runs = [(c, run) for c in sources.configurations() for run in c.runs]
    trials = pd.DataFrame(
        [_row(c, run) for c, run in runs], columns=None if runs else [*_FIRST, "state", "score"]
    )
    if table == "trials":
        return trials
    parts = {place: _rows(run.record, table) for place, (_, run) in enumerate(runs) if run.record}
    parts = {place: rows for place, rows in parts.items() if len(rows)}
    if not parts:
        return pd.DataFrame(columns=[*_FIRST, *COLUMNS.get(table, ("step", "return"))])
    rows = pd.concat(parts).droplevel(1)
    settings = dict.fromkeys(key for _, run in runs if run.record for key in run.record.config)
    varying = [key for key in settings if key not in _FIRST and trials[key].nunique(dropna=False) > 1]
    # Categories, since a million rows would each hold a copy of every name.
    about = trials[[*_FIRST, *varying]].apply(
        lambda column: column.astype("category") if column.dtype == "str" else column
    )
    about = about.rename(columns={name: f"setting.{name}" for name in rows})
    return pd.concat([about.loc[rows.index].reset_index(drop=True), rows.reset_index(drop=True)], axis=1)


def _row(c: Configuration, run: Run) -> dict[str, object]:
    zero, one = reference(run.task) or (math.nan, math.nan)
    record = run.record
    row: dict[str, object] = {
        "trial": run.name,
        "method": c.method,
        "configuration": c.label,
        "agent": c.agent or c.method,
        "env": run.task,
        "task": run.task,
        "seed": run.seed,
        "state": record.state if record else run.outcome,
        "step": run.step,
        "score": run.score,
        "normalised_score": (run.score - zero) / (one - zero),
    }
    if record is None:
        return row
    provenance = {
        "algorithm": record.algorithm,
        "inexact_resumes": record.inexact_resumes,
        "path": str(record.path),
    }
    return row | record.config | {"variant": record.variant} | provenance


def _rows(record: TrialRecord, table: str) -> pd.DataFrame:
    with reading(record):
        if table != "curves":
            return record.table(table)
        steps, returns = curves(record, int(record.config["steps"]))[0]
    return pd.DataFrame({"step": np.rint(steps).astype(int), "return": returns}).dropna()
