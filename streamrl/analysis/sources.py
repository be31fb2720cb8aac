"""Run folders and score CSVs, gathered into configurations and benchmarks."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.labels import assign_labels, grouped, without_digest
from streamrl.analysis.results import Configuration
from streamrl.analysis.score_csv import read_scores
from streamrl.analysis.scoring import random_policy, score_runs
from streamrl.envs.games import family
from streamrl.errors import BadInput
from streamrl.records import RunFolder, TrialRecord
from streamrl.settings import OPERATIONAL, Config

Progress = Callable[[Sequence[list[TrialRecord]]], Iterable[list[TrialRecord]]]


def load(paths: Sequence[Path], progress: Progress = iter) -> list[Benchmark]:
    """One benchmark for each family of environments, since their scores share no scale."""
    distinct = list({path.resolve(): path for path in paths}.values())
    for path in (path for path in distinct if not path.exists()):
        raise BadInput(f"there is no run folder or score CSV at {path}")
    records = trials_of([path for path in distinct if path.is_dir()])
    families = {family(str(record.config["env"])) for record in records}
    minatar_beside = "minatar" in families and "atari" not in families
    # Files come first, so that a bad one is refused before the long read.
    elsewhere = [c for path in distinct if not path.is_dir() for c in read_scores(path, minatar_beside)]
    own = _configurations(records, progress)
    _tell_agents_apart(own)
    configurations = own + elsewhere
    assign_labels(configurations)
    return [Benchmark.of(group) for group in grouped(configurations, lambda c: c.family).values()]


def trials_of(folders: Sequence[Path]) -> list[TrialRecord]:
    """Each trial once: of copies in several folders, the one that got furthest."""
    records = [record for folder in folders for record in RunFolder.open(folder).trials()]
    copies = grouped(records, lambda record: json.dumps([identity(record), *_cell(record)]))
    kept = []
    for same in copies.values():
        started = grouped((record for record in same if record.protocol), _protocol) or {"": same}
        kept += [max(group, key=lambda record: record.step) for group in started.values()]
    return sorted(kept, key=_cell)


def method_of(record: TrialRecord) -> str:
    return record.variant or without_digest(str(record.config["agent"]))


def identity(record: TrialRecord) -> str:
    """What the trials of one configuration have in common."""
    return json.dumps([family(str(record.config["env"])), _settings(record)], sort_keys=True)


def _configurations(records: Sequence[TrialRecord], progress: Progress) -> list[Configuration]:
    groups = [
        group
        for _, repeats in sorted(grouped(records, identity).items())
        for group in _split_by_protocol(repeats)
    ]
    by_env = grouped(records, lambda record: record.config["env"])
    random_episodes = cache(lambda env: random_policy(by_env[env]))
    return [
        Configuration(
            method=method_of(max(group, key=lambda record: record.variant)),
            runs=score_runs(group, random_episodes),
            sources=sorted({record.path.resolve().parents[1].name for record in group}),
            protocol=next((record.protocol for record in group if record.protocol), {}),
            settings=_settings(group[0]),
        )
        for group in progress(groups)
    ]


def _tell_agents_apart(configurations: Sequence[Configuration]) -> None:
    """One folder's `adam` may be PPO's, and another's DQN's."""
    for alike in grouped(configurations, lambda c: c.method).values():
        if len({without_digest(c.agent) for c in alike}) > 1 and len({tuple(c.sources) for c in alike}) > 1:
            for c in alike:
                if (agent := without_digest(c.agent)) != c.method:
                    c.method = f"{agent} {c.method}"


def _split_by_protocol(records: list[TrialRecord]) -> Iterable[list[TrialRecord]]:
    """A trial that has not started has no protocol yet, and is counted with the commonest."""
    protocols = Counter(_protocol(record) for record in records if record.protocol)
    commonest = max(protocols, key=protocols.__getitem__, default="")
    return grouped(records, lambda record: _protocol(record) if record.protocol else commonest).values()


def _settings(record: TrialRecord) -> Config:
    return {key: value for key, value in record.config.items() if key not in {"env", "seed", *OPERATIONAL}}


def _protocol(record: TrialRecord) -> str:
    return json.dumps(record.protocol, sort_keys=True)


def _cell(record: TrialRecord) -> tuple[str, int]:
    return str(record.config["env"]), int(record.config["seed"])
