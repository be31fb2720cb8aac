"""Reading a space from its YAML file and the command line."""

from collections.abc import Iterable
from pathlib import Path

from streamrl.errors import BadInput, unknown
from streamrl.paths import expanded
from streamrl.records.folder import MARKER
from streamrl.settings.values import blaming
from streamrl.shipped import shipped
from streamrl.spaces.space import Block, Space
from streamrl.spaces.yaml_file import Section, flat_keys, lower_keys, parse_yaml, read_yaml

_SECTIONS = ("name", "base", "envs", "seeds", "grid", "variants", "halving")


def parse_overrides(words: Iterable[str]) -> Section:
    """`KEY=VALUE` words. Values stay text, apart from YAML's `[lists]` and `{mappings}`."""
    overrides: Section = {}
    for word in words:
        key, equals, value = (part.strip() for part in word.partition("="))
        if not (key and equals and value):
            raise BadInput(f"expected KEY=VALUE, not '{word}'")
        for flat, item in flat_keys(key, parse_yaml(value) if value[0] in "[{" else value).items():
            if flat in overrides:
                raise BadInput(f"duplicate key '{key}'")
            overrides[flat] = item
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
    if "halving" in document:
        with blaming(keys["halving"]):
            space.set_halving(document["halving"])
    # Nobody gave this command the lines of a shipped space, or of one that a run folder kept.
    home = path.resolve().parent
    space.is_users = home != shipped("tune_spaces").resolve() and not (
        home.name == "spaces" and (home.parent / MARKER).exists()
    )
    space.override(parse_overrides(overrides))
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


def _block(entries: Section) -> Block:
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
