"""The cuts that halving made, and how close each was."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from streamrl.analysis import statistics
from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.halving import scores_by_task
from streamrl.analysis.labels import steps_text
from streamrl.analysis.results import Configuration
from streamrl.analysis.statistics import Estimate
from streamrl.analysis.tables import cell_text, number_text
from streamrl.records.cuts import Standing, read_cuts

type Entry = tuple[Configuration, float | None]  # with the score that decided its fate


@dataclass(frozen=True)
class Rung:
    method: str
    step: int
    kept: list[Entry]  # the best first
    pruned: list[Entry]

    @property
    def margin(self) -> float | None:
        (_, last), (_, first) = self.kept[-1], self.pruned[0]
        return None if last is None or first is None else last - first

    @cached_property
    def confidence(self) -> Estimate | None:
        """The probability of improvement, at the rung, of the last one kept over the best one pruned."""
        last, first = (scores_by_task(c.records, self.step) for c, _ in (self.kept[-1], self.pruned[0]))
        if not (tasks := [task for task in last if len(last[task]) and len(first.get(task, ()))]):
            return None
        return statistics.probability_of_improvement([last[t] for t in tasks], [first[t] for t in tasks])

    def __str__(self) -> str:
        text = (
            f"At {steps_text(self.step)} steps, halving kept {len(self.kept)} and pruned {len(self.pruned)}."
        )
        if self.margin is None or self.confidence is None:
            return f"{text} Those pruned had no score."
        return (
            f"{text} The last one kept led {self.pruned[0][0].label} by {number_text(self.margin)}, with a"
            f" probability of improvement of {cell_text(self.confidence)}."
        )

    def to_json(self) -> dict[str, object]:
        return {
            "method": self.method,
            "step": self.step,
            "kept": {c.label: score for c, score in self.kept},
            "pruned": {c.label: score for c, score in self.pruned},
            "margin": self.margin,
            "probability_of_improvement": self.confidence,
        }


@lru_cache(maxsize=1)
def rungs_of(benchmark: Benchmark) -> list[Rung]:
    """The cuts between the benchmark's configurations, less any that a filter has left out."""
    if benchmark.further or not any(c.outcomes["pruned"] for c in benchmark.configurations):
        return []
    owners = {record.path: c for c in benchmark.configurations for record in c.records}
    rungs = []
    for folder in sorted({path.parents[1] for path in owners}):
        by_id = {path.name: c for path, c in owners.items() if path.parents[1] == folder}
        for cut in read_cuts(folder):
            kept, pruned = _entries(cut.kept, by_id), _entries(cut.pruned, by_id)
            if kept and pruned:
                rungs.append(Rung(kept[0][0].method, cut.step, kept, pruned))
    return rungs


def _entries(standings: Sequence[Standing], by_id: dict[str, Configuration]) -> list[Entry]:
    found = (
        (next((by_id[i] for i in standing.ids if i in by_id), None), standing.score) for standing in standings
    )
    return [(c, score) for c, score in found if c]
