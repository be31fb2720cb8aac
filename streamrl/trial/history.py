"""Turning what a learner reports into the rows of its trial's tables."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from streamrl.records import COLUMNS, TrialWriter
from streamrl.seeds import GlobalRandom, Stream, derive
from streamrl.settings.base import TrialSettings
from streamrl.trial import probe
from streamrl.trial.learner import Learner, Row


@dataclass
class Totals:
    """What has happened since the last row of telemetry. Checkpoints carry it."""

    steps: float = 0
    seconds: float = 0.0
    episodes: float = 0
    total_return: float = 0.0


class History:
    """Holds rows until `flush`, so that short episodes cost no file access."""

    def __init__(
        self, writer: TrialWriter, learner: Learner, settings: TrialSettings, window: Totals
    ) -> None:
        self.window = window
        self._writer, self._learner, self._settings = writer, learner, settings
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._columns = COLUMNS | {"episodes": learner.episode_columns}
        self._measures: set[str] = set()  # those that the telemetry's columns have been checked against

    def add_episodes(self, episodes: list[Row], steps: int, seconds: float) -> None:
        self._rows["episodes"] += episodes
        self.window.steps += steps
        self.window.seconds += seconds
        self.window.episodes += len(episodes)
        for _, score, *_ in episodes:  # one by one, so that rounding doesn't depend on the slices
            self.window.total_return += float(score)

    def add_telemetry(self) -> dict[str, float]:
        window, self.window = self.window, Totals()
        row = telemetry(self._learner, self._settings, window)
        if not self._measures.issuperset(row):  # an upgrade, or a probe, may bring new ones part way
            self.flush()
            self._columns["telemetry"] = tuple(self._writer.widen("telemetry", list(row)))
            self._measures.update(row)
        self._rows["telemetry"].append(tuple(row.get(name, math.nan) for name in self._columns["telemetry"]))
        return row

    def add_profile(self) -> None:
        self._rows["profile"] += [(self._learner.step, *row) for row in self._learner.profile()]

    def add_evaluation(self, scores: list[float]) -> None:
        self._rows["evaluations"] += [(self._learner.step, i, score) for i, score in enumerate(scores)]

    def flush(self) -> None:
        while self._rows:
            table, rows = self._rows.popitem()
            self._writer.append(table, rows, self._columns[table])


def telemetry(learner: Learner, settings: TrialSettings, window: Totals) -> dict[str, float]:
    """One row. It draws on streams of its own, so that `log_every` can't change training."""
    playing = [game for game in learner.unfinished() if game[1]]
    row = {
        "step": learner.step,
        "steps_per_second": round(window.steps / window.seconds, 1) if window.seconds else math.nan,
        "episodes": window.episodes,
        "mean_return": window.total_return / window.episodes if window.episodes else math.nan,
    }
    with GlobalRandom(derive(settings.seed, Stream.GLOBAL_PROBE, learner.step)):
        row |= learner.telemetry()
        row["unfinished_return"] = sum(score for score, _ in playing) / len(playing) if playing else math.nan
        row["unfinished_length"] = fmean(length for _, length in playing) if playing else math.nan
        if settings.probe and not learner.diverged:
            row |= probe.measure(settings.probe, learner, row)
    return row
