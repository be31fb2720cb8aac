"""Run folders and score CSVs, gathered into configurations and benchmarks."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from streamrl.analysis.benchmark import Benchmark, benchmarks
from streamrl.analysis.copies import Chosen, one_of_each
from streamrl.analysis.filters import Facts, Filter, facts_of, merged, passing
from streamrl.analysis.identity import (
    agent_of,
    arguments_of,
    configuration_key,
    grouped,
    method_of,
    protocol_of,
    settings_of,
    split_task,
    task_of,
    without_digest,
)
from streamrl.analysis.labels import assign_labels, value_text
from streamrl.analysis.results import Configuration, Run
from streamrl.analysis.scales import family_name, task_names
from streamrl.analysis.score_csv import read_scores
from streamrl.analysis.scoring import run_of
from streamrl.errors import BadInput
from streamrl.records import RunFolder
from streamrl.settings import Config
from streamrl.trial.algorithm import UNCHANGED, case_of

type Progress = Callable[[Sequence[list[Chosen]]], Iterable[list[Chosen]]]


@dataclass(frozen=True)
class Sources:
    """What the sources hold, before any history is read."""

    trials: list[Chosen]
    elsewhere: list[Configuration]

    @classmethod
    def read(cls, paths: Sequence[Path]) -> Sources:
        distinct = [path for _, path in sorted({path.resolve(): path for path in paths}.items())]
        for path in (path for path in distinct if not path.exists()):
            raise BadInput(f"there is no run folder or score CSV at {path}")
        trials = trials_of([path for path in distinct if path.is_dir()])
        beside = {family_name(task) for task in {task_of(trial.record) for trial in trials}}
        tables = [c for path in distinct if not path.is_dir() for c in read_scores(path, beside)]
        return cls(trials, _each_once(tables))

    def only(self, filters: Sequence[Filter]) -> Sources:
        if not (filters := merged(filters)):
            return self
        every = [facts_of(trial.record) for trial in self.trials]
        every += [_facts(c, run) for c in self.elsewhere for run in c.runs]
        for wanted in filters:
            wanted.check(every)
        trials = passing(self.trials, lambda trial: facts_of(trial.record), filters)
        elsewhere = [replace(c, runs=passing(c.runs, partial(_facts, c), filters)) for c in self.elsewhere]
        if not trials and not any(c.runs for c in elsewhere):
            raise BadInput(f"no run passes all of {' '.join(map(str, filters))}")
        return Sources(trials, [c for c in elsewhere if c.runs])

    def names(self) -> tuple[set[str], set[str]]:
        """The methods, and all else that can have a label: settings, their values, games and telemetry."""
        records = [trial.record for trial in self.trials]
        tasks = {*map(task_of, records), *(run.task for c in self.elsewhere for run in c.runs)}
        pairs = {(key, value_text(value)) for record in records for key, value in record.config.items()}
        kinds = {(method_of(r), r.config.get("probe"), r.config["env"]): r for r in records if r.step}
        columns = {column for record in kinds.values() for column in record.columns("telemetry")}
        others = {
            *(name for task in tasks for name in task_names(task)),
            *columns,
            *(column.partition("/")[2] for column in columns),
        }
        others |= {*map(agent_of, records), *(key for key, _ in pairs), *map("=".join, pairs)}
        return {*map(method_of, records), *(c.method for c in self.elsewhere)}, others - {""}

    def configurations(self, progress: Progress = iter) -> list[Configuration]:
        repeats = sorted(grouped(self.trials, lambda trial: configuration_key(trial.record)).items())
        groups = [
            group for _, same in repeats for part in _by_variant(same) for group in _by_conditions(part)
        ]
        own = [_configuration(group) for group in progress(groups)]
        _tell_agents_apart(own)
        assign_labels(own + self.elsewhere)
        return own + self.elsewhere


def load(paths: Sequence[Path], filters: Sequence[Filter] = ()) -> list[Benchmark]:
    return benchmarks(Sources.read(paths).only(filters).configurations())


def trials_of(folders: Sequence[Path]) -> list[Chosen]:
    return list(one_of_each(record for folder in folders for record in RunFolder.open(folder).trials()))


def _facts(c: Configuration, run: Run) -> Facts:
    """A published run's number is not one of our seeds, so a filter on seeds leaves it."""
    return {"agent": c.method, "method": c.method, "env": split_task(run.task)[0]}


def _each_once(tables: Sequence[Configuration]) -> list[Configuration]:
    """A copy of a score table adds no runs."""

    def content(c: Configuration) -> str:
        return str(
            [c.method, c.protocol, sorted((run.task, str(run.seed), str(run.score)) for run in c.runs)]
        )

    return [copies[0] for _, copies in sorted(grouped(tables, content).items())]


def _configuration(trials: Sequence[Chosen]) -> Configuration:
    records = [trial.record for trial in trials]
    started = next((record for record in records if record.protocol), records[0])
    return Configuration(
        method=method_of(max(records, key=lambda record: record.variant)),
        runs=[run_of(*trial) for trial in trials],
        sources=sorted({folder.resolve().name for folder in {record.path.parents[1] for record in records}}),
        protocol=protocol_of(started, _of_tasks(trials)),
        settings=settings_of(started),
        algorithm=started.algorithm,
    )


def _by_variant(trials: list[Chosen]) -> Iterable[list[Chosen]]:
    """Two names for the same settings are one configuration, unless they are on different tasks."""
    variants = grouped(trials, lambda trial: trial.record.variant)
    tasks = {
        name: sorted({task_of(trial.record) for trial in group}) for name, group in variants.items() if name
    }
    if len(set(map(tuple, tasks.values()))) <= 1:
        return [trials]
    return grouped(trials, lambda trial: tuple(tasks.get(trial.record.variant, ()))).values()


def _by_conditions(trials: list[Chosen]) -> Iterator[list[Chosen]]:
    """Splits by protocol and algorithm. A trial that has yet to start is counted with the commonest."""
    of_tasks, started = _of_tasks(trials), [record for record, _ in trials if record.protocol]
    # The same code goes by an earlier release's name on only those environments where the two were compared.
    is_one = len({_digest_of(record.config, record.algorithm) for record in started}) == 1
    conditions = {
        r.path: json.dumps([protocol_of(r, of_tasks), "" if is_one else r.algorithm], sort_keys=True)
        for r in started
    }
    counts = Counter(conditions.values())
    commonest = max(sorted(counts), key=counts.__getitem__, default="")
    groups = grouped(trials, lambda trial: conditions.get(trial.record.path, commonest))
    return (group for _, group in sorted(groups.items()))


def _digest_of(config: Config, algorithm: str) -> str:
    digest, name = _aliases().get(case_of(config), (algorithm, algorithm))
    return digest if algorithm == name else algorithm


@cache
def _aliases() -> dict[str, list[str]]:
    return json.loads(UNCHANGED.read_text())


def _of_tasks(trials: Sequence[Chosen]) -> set[str]:
    """The parts of a protocol that describe the task: its arguments, and what its observations are."""
    seen = {(task_of(r), str(r.protocol.get("observations"))) for r, _ in trials if r.protocol}
    follows_task = len(seen) == len(dict(seen)) > 1
    arguments = {name for trial in trials for name in arguments_of(trial.record)}
    return arguments | ({"observations"} if follows_task else set())


def _tell_agents_apart(configurations: Sequence[Configuration]) -> None:
    """One folder's `adam` may be PPO's, and another's DQN's."""
    for alike in grouped(configurations, lambda c: c.method).values():
        if len({without_digest(c.agent) for c in alike}) > 1 and len({tuple(c.sources) for c in alike}) > 1:
            for c in alike:
                if (agent := without_digest(c.agent)) != c.method:
                    c.method = f"{agent} {c.method}"
