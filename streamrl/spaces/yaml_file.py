"""YAML as it was typed: every scalar stays text, and remembers its line.

YAML's own guesses would make `1e-5` a string and `no` a boolean. Each setting knows its type instead.
"""

from pathlib import Path

import yaml

from streamrl.errors import BadInput
from streamrl.settings import env_args
from streamrl.settings.values import Text, blaming, written_like

MAX_BYTES = 1_000_000

type Node = str | list[Node] | Section
type Section = dict[str, Node]


def read_yaml(path: Path) -> Section:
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


def parse_yaml(content: str | bytes, path: Path | None = None) -> Node:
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


def _convert(node: yaml.Node, path: Path | None, done: dict[int, Node]) -> Node:
    if isinstance(node, yaml.ScalarNode):
        return _text(node.value, node, path)
    if id(node) not in done:  # an alias is converted once, however often it is used
        if isinstance(node, yaml.SequenceNode):
            done[id(node)] = [_convert(item, path, done) for item in node.value]
        else:
            done[id(node)] = _section(node, path, done)
    return done[id(node)]


def _section(node: yaml.Node, path: Path | None, done: dict[int, Node]) -> Section:
    section: Section = {}
    for key_node, value_node in node.value:
        key = _text(key_node.value if isinstance(key_node, yaml.ScalarNode) else "", key_node, path)
        with blaming(key):
            if not key:
                raise BadInput("a key must be a name")
            if key in section:
                raise BadInput(f"duplicate key '{key}'")
        section[key] = _convert(value_node, path, done)
    if isinstance(merged := section.get("<<"), dict):
        return merged | {key: value for key, value in section.items() if key != "<<"}
    return section


def _text(value: str, node: yaml.Node, path: Path | None) -> Text:
    text = Text(value)
    text.path, text.line = path, node.start_mark.line + 1
    text.quoted = isinstance(node, yaml.ScalarNode) and bool(node.style)
    return text


def lower_keys(section: object, name: str) -> Section:
    """A section whose keys don't depend on letter case. An empty value counts as an empty section."""
    with blaming(name):
        if section != "" and not isinstance(section, dict):
            raise BadInput(f"{name} must hold `key: value` lines")
    lowered: Section = {}
    for key, value in section.items() if isinstance(section, dict) else ():
        for flat, item in flat_keys(key, value).items():
            with blaming(key):
                if flat in lowered:
                    raise BadInput(f"duplicate key '{key}'")
            lowered[flat] = item
    return lowered


def flat_keys(key: str, value: Node) -> Section:
    """`key` in lower case, but for an environment's own names. `env_args: {...}` gives a key for each."""
    lower = key.strip().lower()
    if lower.rpartition(".")[2] == "env_args" and isinstance(value, dict):
        return {written_like(f"{lower}.{name}", name): item for name, item in value.items()}
    head, prefix, _ = lower.partition(env_args.PREFIX)
    return {written_like(head + prefix + key.strip()[len(head + prefix) :], key): value}
