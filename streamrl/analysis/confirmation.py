"""The space that runs each method's winner again, on seeds that played no part in choosing it."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import yaml

from streamrl import user_code
from streamrl.analysis.identity import ENV_ARGS, grouped
from streamrl.analysis.labels import counted, swept
from streamrl.analysis.results import Configuration
from streamrl.analysis.selection import Selection, trial_id
from streamrl.analysis.tables import number_text
from streamrl.envs.families import SUITES
from streamrl.errors import BadInput
from streamrl.records import RunFolder
from streamrl.settings import Config
from streamrl.spaces import load_space

type Block = Mapping[str, object]


def confirmation_space(folder: RunFolder, decided: Sequence[Selection], seeds: int, path: Path) -> str:
    """The text of the space, to be saved at `path`."""
    used = max(int(record.config["seed"]) for record in folder.trials())
    first = (used // 100 + 1) * 100  # leaves room to add seeds to the tuning run later
    code = os.path.relpath(folder.code, path.resolve().parent)
    variants: dict[str, Block] = {}
    for selection in decided:
        kept = {
            key: user_code.kept_at(value, code) for key, value in _what_matters(folder, selection).items()
        }
        tasks = list(_tasks(selection.winner, code))
        for number, block in enumerate(tasks, 1):
            variants[selection.name + (f"_{number}" if len(tasks) > 1 else "")] = {**kept, **block}
    one = next(iter(variants.values()))
    base = {key: value for key, value in one.items() if all(v.get(key) == value for v in variants.values())}
    own = {name: {k: v for k, v in settings.items() if k not in base} for name, settings in variants.items()}
    document: dict[str, object] = {"name": path.stem} | {
        key: base.pop(key) for key in ("envs", "grid") if key in base
    }
    document |= {"seeds": list(range(first, first + seeds))} | ({"base": base} if base else {})
    comments = [f"The winners of {folder.path.name}, chosen by `streamrl select`:"]
    for selection in decided:
        ranking = selection.ranking
        tried = sum(bool(c.scores or c.outcomes["pruned"]) for c in ranking.configurations)
        comments.append(
            f"  {selection.name}: {'IQM' if ranking.has_scale else 'win rate'}"
            f" {number_text(ranking.value[selection.winner])}, the best of"
            f" {counted(tried, 'configuration')} on {counted(len(ranking.games), 'game')}"
        )
    comments.append(f"Tuning used seeds up to {used}. `seeds=N` counts from 0, so give fresh ones as a list.")
    body = yaml.safe_dump(
        document | {"variants": own}, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )
    return "".join(f"# {' '.join(line.splitlines())}\n" for line in comments) + body


def _tasks(winner: Configuration, code: str) -> Iterator[Block]:
    """The winner's tasks as environments and a grid of arguments, or else a block for each set of those."""
    by_arguments = grouped(
        (record.config for record in winner.records),
        lambda config: tuple((key, config[key]) for key in sorted(config) if key.startswith(ENV_ARGS)),
    )
    envs = {
        arguments: _envs(sorted({str(user_code.kept_at(config["env"], code)) for config in configs}))
        for arguments, configs in by_arguments.items()
    }
    pairs = grouped(dict.fromkeys(pair for arguments in envs for pair in arguments), lambda pair: pair[0])
    grid = {key: [value for _, value in found] for key, found in pairs.items()}
    is_product = len(envs) == math.prod(map(len, grid.values())) and all(len(a) == len(grid) for a in envs)
    if len(envs) > 1 and is_product and len(set(map(str, envs.values()))) == 1:
        yield {"envs": next(iter(envs.values())), "grid": grid}
    else:
        yield from ({**dict(arguments), "envs": names} for arguments, names in envs.items())


def _envs(envs: list[str]) -> str | list[str]:
    return next((name for name, suite in SUITES.items() if set(suite) == set(envs)), envs)


def _what_matters(folder: RunFolder, selection: Selection) -> Config:
    """The winner's settings that were asked for or are not today's defaults, with shares kept as shares."""
    winner = selection.winner
    wanted = trial_id(winner, winner.settings)
    if wanted is None:
        raise BadInput(f"{winner.label} can't be set up here; `streamrl plan` on its space says why")
    stated = _stated(folder.path, winner.method)
    kept = {"agent", "steps", *stated, *swept(selection.ranking.configurations)}
    settings = dict(winner.settings)
    for key in winner.settings:
        shares = [text for text in stated.get(key, []) if text.endswith("%")]
        options = [settings | {key: share} for share in shares]
        options += [] if key in kept else [{k: v for k, v in settings.items() if k != key}]
        settings = next((option for option in options if trial_id(winner, option) == wanted), settings)
    return settings


def _stated(folder: Path, variant: str) -> dict[str, list[str]]:
    """Each setting's values as the folder's spaces wrote them. A resolved config no longer says "20%"."""
    stated: dict[str, list[str]] = {}
    for path in sorted(folder.glob("spaces/*.yaml")):
        space = load_space(path)
        block = space.variants[variant].under(space.top) if variant in space.variants else space.top
        for key, value in (block.fixed | block.grid).items():
            stated.setdefault(key, []).extend(map(str, value if isinstance(value, list) else [value]))
    return stated
