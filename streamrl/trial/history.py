"""Turning what a learner reports into the rows of its trial's tables."""

import math
from collections import defaultdict
from dataclasses import dataclass

from streamrl.records import COLUMNS, TrialWriter
from streamrl.trial.learner import Learner


@dataclass
class Window:
    """What has happened since the last row of telemetry. Checkpoints carry it."""

    steps: int = 0
    seconds: float = 0.0
    episodes: int = 0
    total_return: float = 0.0


class History:
    """Holds rows until `flush`, so that short episodes cost no file access."""

    def __init__(self, writer: TrialWriter, learner: Learner, window: Window) -> None:
        self.window = window
        self._writer = writer
        self._learner = learner
        self._rows: dict[str, list[tuple]] = defaultdict(list)
        self._columns = COLUMNS | {"episodes": learner.episode_columns}

    def add_episodes(self, episodes: list[tuple], steps: int, seconds: float) -> None:
        self._rows["episodes"] += episodes
        self.window.steps += steps
        self.window.seconds += seconds
        self.window.episodes += len(episodes)
        for _, score, *_ in episodes:  # one by one, so that rounding doesn't depend on the slices
            self.window.total_return += float(score)

    def add_telemetry(self) -> dict[str, float]:
        window, self.window = self.window, Window()
        speed = round(window.steps / window.seconds, 1)
        mean_return = window.total_return / window.episodes if window.episodes else math.nan
        own = self._learner.telemetry()
        self._columns["telemetry"] = (*COLUMNS["telemetry"], *own)
        row = (self._learner.step, speed, window.episodes, mean_return, *own.values())
        self._rows["telemetry"].append(row)
        return dict(zip(self._columns["telemetry"], row, strict=True))

    def add_profile(self) -> None:
        self._rows["profile"] += [(self._learner.step, *row) for row in self._learner.profile()]

    def add_evaluation(self, scores: list[float]) -> None:
        self._rows["evaluations"] += [(self._learner.step, i, score) for i, score in enumerate(scores)]

    def flush(self) -> None:
        while self._rows:
            table, rows = self._rows.popitem()
            self._writer.append(table, rows, self._columns[table])
