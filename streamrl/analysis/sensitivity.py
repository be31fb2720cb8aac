"""How the score depends on each swept setting, and on ε and η together."""

from collections.abc import Sequence
from typing import NamedTuple

from streamrl.analysis import statistics
from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.identity import grouped, without_digest
from streamrl.analysis.labels import pairs_text, swept, value_order
from streamrl.analysis.results import Configuration
from streamrl.analysis.statistics import Estimate
from streamrl.settings import Value

_MOST_EPS, _MOST_LR = 10, 20  # more values than these are random draws, not a grid


class Level(NamedTuple):
    """The configurations that have one value of a setting, the best first."""

    value: Value
    configurations: list[Configuration]
    pooled: Estimate  # the IQM of their IQMs


class Sweep(NamedTuple):
    name: str
    key: str
    levels: list[Level]


def by_setting(benchmark: Benchmark) -> list[Sweep]:
    """Each setting that varies within a method."""
    return [
        Sweep(method, key, _levels(benchmark, _with_siblings(benchmark, group, key), key))
        for method, group in sorted(grouped(benchmark.ranked, lambda c: c.method).items())
        if benchmark.has_scale
        for key in swept(group)
    ]


def _with_siblings(benchmark: Benchmark, group: list[Configuration], key: str) -> list[Configuration]:
    """Adds what differs from `group` in `key` alone: a cell that two variants share belongs to only one."""

    def rest(c: Configuration) -> tuple[frozenset[tuple[str, Value]], str]:
        return frozenset((c.settings | {key: 0}).items()), str([sorted(c.protocol.items()), c.algorithm])

    wanted = set(map(rest, group))
    return [c for c in benchmark.ranked if rest(c) in wanted]


def eps_by_lr(benchmark: Benchmark) -> dict[str, list[Sweep]]:
    """For each agent, a sweep of ε for each combination of its other settings in which η varies too."""
    both = [c for c in benchmark.ranked if benchmark.has_scale and {"eps", "lr"} <= c.settings.keys()]
    found = {}
    for agent, group in sorted(grouped(both, lambda c: c.agent).items()):
        eps, lr = ({c.settings[key] for c in group} for key in ("eps", "lr"))
        if not (1 < len(eps) <= _MOST_EPS and len(lr) <= _MOST_LR):
            continue
        others = [key for key in swept(group) if key not in ("eps", "lr")]
        panels: dict[str, list[Configuration]] = {}
        for c in group:
            panels.setdefault(pairs_text(c.settings, others), []).append(c)
        sweeps = [
            Sweep(name, "eps", _levels(benchmark, panel, "eps")) for name, panel in sorted(panels.items())
        ]
        if any(len(level.configurations) > 1 for sweep in sweeps for level in sweep.levels):
            found[without_digest(agent) if without_digest(agent) not in found else agent] = sweeps
    return found


def _levels(benchmark: Benchmark, configurations: Sequence[Configuration], key: str) -> list[Level]:
    by_value = grouped((c for c in configurations if key in c.settings), lambda c: c.settings[key])
    levels = []
    for value in sorted(by_value, key=value_order):
        pooled = statistics.iqm_of_iqms([benchmark.scores(c) for c in by_value[value]])
        levels.append(Level(value, by_value[value], pooled))
    return levels
