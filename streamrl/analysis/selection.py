"""Each method's best configuration, and a space that runs the winners again on seeds that played no part."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from streamrl import user_code
from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.caveats import counted
from streamrl.analysis.labels import grouped, pairs_text, swept, value_text
from streamrl.analysis.results import Configuration
from streamrl.analysis.tables import number_text
from streamrl.envs.games import SUITES
from streamrl.errors import BadInput, unknown
from streamrl.records import RunFolder
from streamrl.settings import Config, Value
from streamrl.spaces import load_space, resolve


@dataclass(frozen=True)
class Contest:
    """The configurations of one method, ranked on the games that they share."""

    name: str
    ranking: Benchmark

    @property
    def winner(self) -> Configuration:
        return self.ranking.ranked[0]


def contests(benchmarks: Sequence[Benchmark], per: Sequence[str] = ()) -> list[Contest]:
    """One for each method, and within it for each value of the settings `per`.

    Runs of different lengths never compete, since the longer would win whatever its settings.
    """
    if "env" in per or "seed" in per:
        raise BadInput("--per takes a setting such as lr; winners are always ranked across games and seeds")
    known = {key for benchmark in benchmarks for c in benchmark.configurations for key in c.settings}
    for key in (key for key in per if key not in known):
        raise unknown("setting", key, sorted(known))
    found = []
    for benchmark in benchmarks:
        for method, group in sorted(benchmark.methods.items()):
            keys = [key for key in swept(group) if key in ("steps", *per)]
            for rivals in grouped(group, lambda c: pairs_text(c.settings, ("steps", *per))).values():
                words = [
                    method,
                    *(f"{k}_{value_text(v)}" for k, v in rivals[0].settings.items() if k in keys),
                ]
                words += [benchmark.family] if len(benchmarks) > 1 else []
                found.append(Contest("_".join(words), Benchmark(rivals, benchmark.scale)))
    return found


def warnings(contest: Contest) -> Iterator[str]:
    winner, rivals = contest.winner, contest.ranking.configurations
    for key in swept(rivals):
        if side := _edge(winner, rivals, key):
            yield (
                f"{contest.name}: {pairs_text(winner.settings, [key])} is the {side} value tried, on the edge"
                " of the grid. The best may lie beyond it."
            )
    shared, every = len(contest.ranking.games), len(contest.ranking.all_games)
    if shared < every:
        yield f"{contest.name}: ranked on only {shared} of {every} games, since some runs have no score."
    if contest.ranking.unranked:
        yield f"{contest.name}: {counted(len(contest.ranking.unranked), 'configuration')} not ranked."
    if winner.exceptions:
        yield f"{contest.name}: among the winner's runs, {winner.exceptions}."


def _edge(winner: Configuration, rivals: Sequence[Configuration], key: str) -> str | None:
    best = winner.settings.get(key)
    if isinstance(best, bool | str | None):
        return None
    # Where one range depends on another setting, the edge is that of the winner's own row.
    row = [c for c in rivals if c.settings | {key: best} == winner.settings]
    values = [c.settings.get(key) for c in (row if len(row) > 1 else rivals) if c.scores]
    tried = {value for value in values if isinstance(value, int | float)}
    for side, edge, direction in (("lowest", min(tried), -1), ("highest", max(tried), 1)):
        beyond = best + direction if isinstance(best, int) else math.nextafter(best, direction * math.inf)
        if len(tried) > 1 and best == edge and _trial_id(winner, winner.settings | {key: beyond}):
            return side
    return None


def _trial_id(c: Configuration, settings: Config) -> str | None:
    try:
        return resolve(settings | {"env": c.runs[0].env}).id
    except BadInput:
        return None


def confirmation_space(folder: RunFolder, decided: Sequence[Contest], seeds: int, path: Path) -> str:
    """The text of the space, to be saved at `path`."""
    used = max(int(record.config["seed"]) for record in folder.trials())
    first = (used // 100 + 1) * 100  # leaves room to add seeds to the tuning run later
    variants = {
        contest.name: {
            key: _portable(value, folder, path) for key, value in _what_matters(folder, contest).items()
        }
        | {"envs": _envs([str(_portable(env, folder, path)) for env in contest.ranking.all_games])}
        for contest in decided
    }
    one = next(iter(variants.values()))
    base = {key: value for key, value in one.items() if all(v.get(key) == value for v in variants.values())}
    own = {name: {k: v for k, v in settings.items() if k not in base} for name, settings in variants.items()}
    document: dict[str, Any] = {"name": path.stem} | ({"envs": base.pop("envs")} if "envs" in base else {})
    document |= {"seeds": list(range(first, first + seeds))} | ({"base": base} if base else {})
    comments = [f"The winners of {folder.path.name}, chosen by `streamrl select`:"]
    for contest in decided:
        ranking = contest.ranking
        comments.append(
            f"  {contest.name}: IQM {number_text(ranking.iqm[contest.winner])}, the best of"
            f" {counted(len(ranking.ranked), 'configuration')} on {counted(len(ranking.games), 'game')}"
        )
    comments.append(f"Tuning used seeds up to {used}. `seeds=N` counts from 0, so give fresh ones as a list.")
    body = yaml.safe_dump(
        document | {"variants": own}, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )
    return "".join(f"# {' '.join(line.splitlines())}\n" for line in comments) + body


def _what_matters(folder: RunFolder, contest: Contest) -> Config:
    """The winner's settings that were asked for or are not today's defaults, with shares kept as shares."""
    winner = contest.winner
    wanted = resolve(winner.settings | {"env": winner.runs[0].env}).id
    stated = _stated(folder, winner.method)
    kept = {"agent", "steps", *stated, *swept(contest.ranking.configurations)}
    settings = dict(winner.settings)
    for key in winner.settings:
        shares = [text for text in stated.get(key, []) if text.endswith("%")]
        options = [settings | {key: share} for share in shares]
        options += [] if key in kept else [{k: v for k, v in settings.items() if k != key}]
        settings = next((option for option in options if _trial_id(winner, option) == wanted), settings)
    return settings


def _stated(folder: RunFolder, variant: str) -> dict[str, list[str]]:
    """Each setting's values as the folder's spaces wrote them. A resolved config no longer says "20%"."""
    stated: dict[str, list[str]] = {}
    for path in sorted(folder.path.glob("spaces/*.yaml")):
        space = load_space(path)
        block = space.variants[variant].under(space.top) if variant in space.variants else space.top
        for key, value in (block.fixed | block.grid).items():
            stated.setdefault(key, []).extend(map(str, value if isinstance(value, list) else [value]))
    return stated


def _portable(value: Value, folder: RunFolder, space: Path) -> Value:
    """Points a reference to a user's code at the copy that ran."""
    if not user_code.is_reference(value):
        return value
    kept = os.path.relpath(folder.code, space.resolve().parent)
    return re.sub(r"(gym/)?(.+)@(\w+)", lambda part: f"{part[1] or ''}{kept}/{part[3]}/{part[2]}", str(value))


def _envs(envs: list[str]) -> str | list[str]:
    return next((name for name, suite in SUITES.items() if set(suite) == set(envs)), envs)
