"""Search spaces, expanded into trials."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field

import yaml

from streamrl.envs.families import SUITES
from streamrl.envs.family import squash
from streamrl.errors import BadInput, unknown
from streamrl.records.spec import Defaults, TrialSpec
from streamrl.settings import OPERATIONAL, env_args
from streamrl.settings.values import blaming
from streamrl.spaces.grid import MAX_TRIALS, axes, whole_number
from streamrl.spaces.halving import Halving
from streamrl.spaces.resolution import Resolver
from streamrl.spaces.yaml_file import lower_keys

_SUITE_BY_SQUASHED = {squash(name): envs for name, envs in SUITES.items()}


@dataclass
class Block:
    """The top of a space, or one variant. Environments and seeds are the grids of `env` and `seed`."""

    fixed: dict[str, object] = field(default_factory=dict)
    grid: dict[str, object] = field(default_factory=dict)

    def forget(self, key: str) -> None:
        self.fixed.pop(key, None)
        self.grid.pop(key, None)

    def put(self, key: str, value: object) -> str:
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

    def cells(self) -> Iterator[dict[str, object]]:
        for points in itertools.product(*axes(self.grid)):
            yield self.fixed | {key: value for point in points for key, value in point.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self.fixed | self.grid)


@dataclass
class Space:
    name: str
    top: Block
    variants: dict[str, Block]
    halving: Halving | None = None
    is_users: bool = True  # whether the user wrote its file
    _overridden: set[str] = field(default_factory=set)
    _left_out: dict[str, Block] = field(default_factory=dict)  # the variants that `variants=` didn't choose

    def trials(self, defaults: Defaults | None = None) -> list[TrialSpec]:
        """Every distinct trial, seed by seed, so that an unfinished sweep covers every configuration."""
        blocks = {name: block.under(self.top) for name, block in (self.variants or {"": Block()}).items()}
        count = sum(math.prod(map(len, axes(block.grid))) for block in blocks.values())
        if count > MAX_TRIALS:
            raise BadInput(f"the space has {count:,} trials; the limit is {MAX_TRIALS:,}")
        resolver, specs = Resolver(defaults), dict[str, TrialSpec]()
        for name, block in blocks.items():
            for cell in block.cells():
                spec = resolver.resolve(cell, str(name))
                specs.setdefault(spec.id, spec)
        self._refuse_idle_settings(resolver)
        if self.halving:
            self.halving.check(spec.config for spec in specs.values())
        return sorted(specs.values(), key=lambda spec: int(spec.config["seed"]))

    def to_yaml(self) -> str:
        """A space that gives the same trials from any folder, with users' code pinned as it is now."""
        resolver = Resolver()

        def written(block: Block, heirs: list[Block]) -> tuple[dict[str, object], dict[str, object]]:
            used = [key for key in block if not _idle(key, heirs, resolver)]
            fixed = {str(k): _plain(k, v, resolver) for k, v in block.fixed.items() if k in used}
            grid = {str(k): _plain_axis(k, v, resolver) for k, v in block.grid.items() if k in used}
            return fixed, {"grid": grid} if grid else {}

        (base, grid), *variants = (written(block, heirs) for block, heirs in self._blocks())
        document = {"name": self.name, "base": base} | grid
        if variants:
            document["variants"] = {str(n): a | b for n, (a, b) in zip(self.variants, variants, strict=True)}
        if self.halving:
            document["halving"] = asdict(self.halving)
        return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)

    def override(self, overrides: Mapping[str, object]) -> None:
        """Applies the command line's words. One that another would undo is refused."""
        decided: dict[tuple[str, str], str] = {}
        halving = {}
        for key, value in overrides.items():
            section, _, rest = key.partition(".")
            if key == "name":
                self.name = str(value)
            elif key == "halving":
                self.set_halving(value)
            elif section == "halving":
                halving[rest] = value
            elif section == "variants" and rest:
                name, _, setting = rest.partition(".")
                variant = self._variant(name)
                _claim(decided, variant, self.variants[variant].put(setting, value), key)
            elif key != "variants":
                setting = self.top.put(rest if section == "base" else key, value)
                _claim(decided, "", setting, key)
                for name, block in self.variants.items():
                    if (name, setting) not in decided:
                        block.forget(setting)
        if halving:
            self.halving = Halving.parse((asdict(self.halving) if self.halving else {}) | halving)
        self._overridden = {setting for _, setting in decided}
        if "variants" in overrides:
            self._choose(overrides["variants"])
        for (variant, _), key in decided.items():
            if variant in self._left_out:
                raise BadInput(
                    f"{key} has no effect, as variants={overrides['variants']} leaves {variant} out"
                )

    def set_halving(self, given: object) -> None:
        is_off = str(given).lower() in ("none", "null", "false", "off", "no")
        self.halving = None if is_off else Halving.parse(lower_keys(given, "halving"))

    def _choose(self, given: object) -> None:
        chosen = [self._variant(name) for name in (given if isinstance(given, list) else [given])]
        if not chosen:
            raise BadInput("variants is empty")
        self._left_out = {name: block for name, block in self.variants.items() if name not in chosen}
        self.variants = {name: self.variants[name] for name in chosen}

    def _variant(self, name: object) -> str:
        for known in self.variants:
            if known.lower() == str(name).lower():
                return known
        raise unknown("variant", name, self.variants)

    def _blocks(self) -> list[tuple[Block, list[Block]]]:
        """The top and each variant, with the whole blocks that inherit its settings."""
        whole = [block.under(self.top) for block in self.variants.values()]
        return [
            (self.top, whole or [self.top]),
            *zip(self.variants.values(), ([b] for b in whole), strict=True),
        ]

    def _refuse_idle_settings(self, resolver: Resolver) -> None:
        left_out = [block.under(self.top) for block in self._left_out.values()]
        for block, heirs in self._blocks():
            for key in block:
                is_override = key in self._overridden
                if not (is_override or self.is_users):
                    continue
                others = left_out if block is self.top and not is_override else []
                with blaming(key):
                    variants = [*self.variants.values(), *self._left_out.values()]
                    is_swept = block is self.top and key in block.grid and key not in ("env", "seed")
                    if is_swept and variants and all(key in [*variant] for variant in variants):
                        raise BadInput(f"the grid of {key} is never run, as every variant sets {key} itself")
                    if error := _idle(key, heirs + others, resolver):
                        raise error
                    if key in OPERATIONAL and key in block.grid and len(axes({key: block.grid[key]})[0]) > 1:
                        raise BadInput(f"{key} can't be swept: it changes no result, so its trials are one")


def _claim(decided: dict[tuple[str, str], str], variant: str, setting: str, key: str) -> None:
    if (earlier := decided.setdefault((variant, setting), key)) != key:
        raise BadInput(f"{earlier} and {key} both set {setting}; give one")


def _idle(key: str, blocks: list[Block], resolver: Resolver) -> BadInput | None:
    """Why `key` changes no trial of these blocks, or None if it changes one."""
    error = None
    for cell in (cell for block in blocks for cell in block.cells()):
        if (error := resolver.without_effect(key, cell)) is None:
            break
    return error


def _envs(given: object) -> list[str]:
    envs: list[str] = []
    for name in given if isinstance(given, list) else [given]:
        with blaming(name):
            if not isinstance(name, str):
                raise BadInput("envs must be a suite, or a list of environments")
            if "/" in name or re.search(r"-v\d+$", name):
                envs.append(name)
            elif squash(name) in _SUITE_BY_SQUASHED:
                envs += _SUITE_BY_SQUASHED[squash(name)]
            else:
                raise BadInput(f"{unknown('suite', name, SUITES)} One game is written like minatar/breakout.")
    if not envs:
        raise BadInput("envs is empty")
    return envs


def _seeds(given: object) -> list[object]:
    if given == []:
        raise BadInput("seeds is empty")
    return given if isinstance(given, list) else list(range(whole_number("seeds", given, 1, MAX_TRIALS)))


def _plain_axis(key: str, given: object, resolver: Resolver) -> object:
    if isinstance(given, dict):  # a range
        return {str(word): _plain_axis("", value, resolver) for word, value in given.items()}
    if isinstance(given, list):
        return [_plain(key, value, resolver) for value in given]
    return _plain(key, given, resolver)


def _plain(key: str, given: object, resolver: Resolver) -> object:
    return env_args.stored(key, given) if key.startswith(env_args.PREFIX) else resolver.name(key, given)
