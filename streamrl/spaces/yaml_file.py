"""YAML as it was typed: every scalar stays text, and remembers its line.

YAML's own guesses would make `1e-5` a string and `no` a boolean. Each setting knows its type instead.
"""

from pathlib import Path
from typing import Any

import yaml

from streamrl.errors import BadInput

MAX_BYTES = 1_000_000


class Text(str):
    path: Path | None = None
    line: int = 0


class blaming:  # named like contextlib.suppress; a class, because it runs for every setting of every trial
    """Adds the file and line of `source`, if it has them, to BadInput raised in the body."""

    def __init__(self, source: object) -> None:
        self.source = source

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, BadInput) and isinstance(self.source, Text) and self.source.path:
            where = f"{self.source.path}, line"
            if not str(error).startswith(where):
                error.args = (f"{where} {self.source.line}: {error}",)


def folder_of(source: object) -> Path | None:
    return source.path.parent if isinstance(source, Text) and source.path else None


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a file, as sections, lists and text. An empty value is the empty text."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    document = parse_yaml(content, path)
    if not isinstance(document, dict):
        raise BadInput(f"{path} must hold `key: value` lines")
    return document


def parse_yaml(content: str | bytes, path: Path | None = None) -> Any:
    try:
        root = yaml.compose(content, Loader=yaml.BaseLoader)
        return Text() if root is None else _convert(root, path, {})
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"{path}, line {mark.line + 1}" if path and mark else repr(content)
        hint = ". It has a non-breaking space" if mark and "\xa0" in (mark.buffer or "") else ""
        raise BadInput(f"{where}: not valid YAML: {error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise BadInput(f"{path or repr(content)}: {error.reason}; save it as UTF-8 text") from None
    except RecursionError:
        raise BadInput(f"{path or 'the value'} is nested too deeply") from None


def _convert(node: yaml.Node, path: Path | None, done: dict[int, Any]) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return _text(node.value, node, path)
    if id(node) not in done:  # an alias is converted once, however often it is used
        if isinstance(node, yaml.SequenceNode):
            done[id(node)] = [_convert(item, path, done) for item in node.value]
        else:
            done[id(node)] = _section(node, path, done)
    return done[id(node)]


def _section(node: yaml.Node, path: Path | None, done: dict[int, Any]) -> dict[str, Any]:
    section: dict[str, Any] = {}
    for key_node, value_node in node.value:
        key = _text(key_node.value if isinstance(key_node, yaml.ScalarNode) else "", key_node, path)
        with blaming(key):
            if not key:
                raise BadInput("a key must be a name")
            if key in section:
                raise BadInput(f"duplicate key '{key}'")
        section[key] = _convert(value_node, path, done)
    if isinstance(section.get("<<"), dict):
        return section.pop("<<") | section
    return section


def _text(value: str, node: yaml.Node, path: Path | None) -> Text:
    text = Text(value)
    text.path, text.line = path, node.start_mark.line + 1
    return text


def lower_keys(section: object, name: str) -> dict[str, Any]:
    """A section whose keys don't depend on letter case. An empty value counts as an empty section."""
    with blaming(name):
        if section != "" and not isinstance(section, dict):
            raise BadInput(f"{name} must hold `key: value` lines")
    lowered: dict[str, Any] = {}
    for key, value in section.items() if isinstance(section, dict) else ():
        lower = Text(key.strip().lower())
        vars(lower).update(getattr(key, "__dict__", {}))
        with blaming(key):
            if lower in lowered:
                raise BadInput(f"duplicate key '{key}'")
        lowered[lower] = value
    return lowered
