"""Telemetry over training: each measure's median and quartiles over a configuration's runs."""

import math
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from streamrl.analysis.curves import Band, smoothed
from streamrl.analysis.results import Configuration
from streamrl.analysis.returns import WINDOWS
from streamrl.analysis.scoring import reading
from streamrl.records import COLUMNS

TITLES = {
    "grad_norm": "Gradient norm",
    "update_norm": "Update norm",
    "weight_norm": "Weight norm",
    "dormant_share": "Dormant share",
    "max_update": "Largest update",
    "step_size": "Step size",
    "trace_norm": "Trace norm",
    "td_error": "TD error",
    "q_value": "Value estimate",
}
OF_RETURNS = (*COLUMNS["telemetry"], "unfinished_return", "unfinished_length")


def in_order(columns: Iterable[str]) -> list[str]:
    """The optimiser's usual measures, and then any others, as a rule or a probe writes them."""
    present = dict.fromkeys(column for column in columns if column not in OF_RETURNS)
    return [*(column for column in TITLES if column in present), *(c for c in present if c not in TITLES)]


def by_layer(column: str) -> bool:
    return column.startswith(("grad_norm/", "update_norm/"))


def measures(c: Configuration, tasks: Collection[str], smoothing: int = 1) -> dict[str, Band]:
    """Runs of every game count alike. A run counts in the windows that it reached."""
    runs = [(run.record, run.step) for run in c.runs if run.record and run.step and run.task in tasks]
    width = max((step for _, step in runs), default=0) / WINDOWS[0]
    means = []
    for record, _ in runs:
        with reading(record):
            rows = record.table("telemetry").replace([math.inf, -math.inf], math.nan)
        if len(rows):
            means.append(rows.groupby(np.ceil(rows["step"] / width - 1e-9)).mean())
    if not means:
        return {}
    every = pd.concat(means, keys=range(len(means)))
    steps = every["step"].groupby(level=1).max()
    bands = {}
    for column in in_order(every):
        by_run = every[column].unstack()
        if by_run.notna().to_numpy().any():
            quartiles = pd.DataFrame(smoothed(by_run.to_numpy(), smoothing)).quantile([0.5, 0.25, 0.75])
            bands[column] = Band(steps.to_numpy(), *quartiles.to_numpy())
    return bands
