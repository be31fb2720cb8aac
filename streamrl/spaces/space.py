"""Search spaces: a YAML file and overrides, expanded into trials."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from streamrl import user_code
from streamrl.envs.games import SUITES, squash
from streamrl.errors import BadInput, unknown
from streamrl.paths import expanded
from streamrl.shipped import shipped
from streamrl.spaces.grid import MAX_TRIALS, Axis, axes, whole_number
from streamrl.spaces.resolution import Defaults, TrialSpec, resolve, resolve_env
from streamrl.spaces.yaml_file import blaming, folder_of, lower_keys, parse_yaml, read_yaml

_SECTIONS = ("name", "base", "envs", "seeds", "grid", "variants")
_SUITE_BY_SQUASHED = {squash(name): envs for name, envs in SUITES.items()}


@dataclass
class Block:
    """The top of a space, or one variant. Environments and seeds are the grids of `env` and `seed`."""

    fixed: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Any] = field(default_factory=dict)

    def forget(self, key: str) -> None:
        self.fixed.pop(key, None)
        self.grid.pop(key, None)

    def put(self, key: str, value: Any) -> str:
        """Sets `KEY`, `grid.KEY`, `envs` or `seeds`, and returns the setting that it decides."""
        with blaming(key):
            if key == "envs":
                key, value = "grid.env", _envs(value)
            elif key == "seeds":
                key, value = "grid.seed", _seeds(value)
        name = key.removeprefix("grid.")
        self.forget(name)
        (self.grid if key.startswith("grid.") else self.fixed)[name] = value
        return name

    def under(self, top: Block) -> Block:
        """This variant with what it inherits. Its own settings win."""
        fixed = {key: value for key, value in top.fixed.items() if key not in self.grid} | self.fixed
        grid = {key: value for key, value in top.grid.items() if key not in self.fixed} | self.grid
        return Block(fixed, grid)


@dataclass
class Space:
    name: str
    top: Block
    variants: dict[str, Block]

    def trials(self, defaults: Defaults | None = None) -> list[TrialSpec]:
        """Every distinct trial, seed by seed, so that an unfinished sweep covers every configuration."""
        blocks = {name: block.under(self.top) for name, block in (self.variants or {"": Block()}).items()}
        grids = {name: axes(block.grid) for name, block in blocks.items()}
        count = sum(math.prod(map(len, grid)) for grid in grids.values())
        if count > MAX_TRIALS:
            raise BadInput(f"the space has {count:,} trials; the limit is {MAX_TRIALS:,}")
        specs: dict[str, TrialSpec] = {}
        for name, block in blocks.items():
            for cell in _cells(block.fixed, grids[name]):
                spec = resolve(cell, defaults, str(name))
                specs.setdefault(spec.id, spec)
        return sorted(specs.values(), key=lambda spec: spec.config["seed"])

    def to_yaml(self) -> str:
        """A space that gives the same trials from any folder, with users' code pinned as it is now."""
        document: dict[str, Any] = {"name": self.name, "base": self.top.fixed}
        if self.top.grid:
            document["grid"] = self.top.grid
        if self.variants:
            document["variants"] = {
                name: block.fixed | ({"grid": block.grid} if block.grid else {})
                for name, block in self.variants.items()
            }
        return yaml.safe_dump(_plain(document), sort_keys=False, allow_unicode=True)

    def override(self, key: str, value: Any) -> None:
        section, _, rest = key.partition(".")
        if key == "name":
            self.name = str(value)
        elif key == "variants":
            chosen = [self._variant(name) for name in (value if isinstance(value, list) else [value])]
            if not chosen:
                raise BadInput("variants is empty")
            self.variants = {name: self.variants[name] for name in chosen}
        elif section == "variants":
            name, _, setting = rest.partition(".")
            self.variants[self._variant(name)].put(setting, value)
        else:
            decided = self.top.put(rest if section == "base" else key, value)
            for variant in self.variants.values():
                variant.forget(decided)

    def _variant(self, name: object) -> str:
        for known in self.variants:
            if known.lower() == str(name).lower():
                return known
        raise unknown("variant", name, self.variants)


def parse_overrides(words: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` words. Values stay text, apart from YAML's `[lists]` and `{mappings}`."""
    overrides: dict[str, Any] = {}
    for word in words:
        key, equals, value = (part.strip() for part in word.partition("="))
        if not (key and equals and value):
            raise BadInput(f"expected KEY=VALUE, not '{word}'")
        if key.lower() in overrides:
            raise BadInput(f"duplicate key '{key}'")
        overrides[key.lower()] = parse_yaml(value) if value[0] in "[{" else value
    return overrides


def load_space(name_or_path: str | Path, overrides: Iterable[str] = ()) -> Space:
    path = _find(str(name_or_path))
    document = lower_keys(read_yaml(path), str(path))
    for key in (key for key in document if key not in _SECTIONS):
        with blaming(key):
            raise BadInput(f"{unknown('section', key, _SECTIONS)} Settings go under base.")
    keys = {key: key for key in document}  # a key as read knows its line
    top = lower_keys(document.get("base", ""), keys.get("base", "base"))
    for key in (key for key in document if key in ("envs", "seeds", "grid")):
        with blaming(key):
            if key in top:
                raise BadInput(f"duplicate key '{key}': it is under base too")
        top[key] = document[key]
    variants = document.get("variants", {})
    with blaming(keys.get("variants")):
        if not isinstance(variants, dict) or ("variants" in document and not variants):
            raise BadInput("variants must hold one `name: {settings}` or more")
    blocks = {name: _block(lower_keys(settings, name)) for name, settings in variants.items()}
    space = Space(str(document.get("name") or path.stem), _block(top), blocks)
    for key, value in parse_overrides(overrides).items():
        space.override(key, value)
    return space


def _find(name: str) -> Path:
    spaces = {path.stem: path for path in sorted(shipped("tune_spaces").glob("*.yaml"))}
    path = expanded(name)
    if path.exists() and not path.is_dir():
        return path
    if name.lower().removesuffix(".yaml") in spaces:
        return spaces[name.lower().removesuffix(".yaml")]
    if "=" in name:
        raise BadInput(f"a space comes first, not '{name}'. For one trial, use `streamrl train`")
    if path.suffix in (".yaml", ".yml") or len(path.parts) > 1:
        raise BadInput(f"there is no space at {path}")
    raise unknown("space", name, spaces)


def _block(entries: dict[str, Any]) -> Block:
    block = Block()
    for key, value in entries.items():
        if key not in ("grid", "envs", "seeds"):
            block.fixed[key] = value
    for key, value in entries.items():
        with blaming(key):
            if key == "grid":
                grid = lower_keys(value, key)
                if not grid:
                    raise BadInput("the grid is empty")
                for name in grid:
                    if name in ("env", "seed") and f"{name}s" in entries:
                        raise BadInput(f"duplicate key '{name}': {name}s gives it too")
                    block.forget(name)
                block.grid |= grid
            elif key in ("envs", "seeds"):
                block.put(key, value)
    return block


def _envs(given: Any) -> list[str]:
    envs: list[str] = []
    for name in given if isinstance(given, list) else [given]:
        with blaming(name):
            if not isinstance(name, str):
                raise BadInput("envs must be a suite, or a list of environments")
            if "/" in name:
                envs.append(resolve_env(name))
            elif squash(name) in _SUITE_BY_SQUASHED:
                envs += _SUITE_BY_SQUASHED[squash(name)]
            else:
                raise BadInput(f"{unknown('suite', name, SUITES)} One game is written like minatar/breakout.")
    if not envs:
        raise BadInput("envs is empty")
    return envs


def _seeds(given: Any) -> list[Any]:
    if given == []:
        raise BadInput("seeds is empty")
    return given if isinstance(given, list) else list(range(whole_number("seeds", given, 1, MAX_TRIALS)))


def _cells(fixed: dict[str, Any], grid: list[Axis]) -> Iterator[dict[str, Any]]:
    for points in itertools.product(*grid):
        yield fixed | {key: value for point in points for key, value in point.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return user_code.pin(str(value), folder_of(value)) if user_code.is_reference(value) else str(value)
