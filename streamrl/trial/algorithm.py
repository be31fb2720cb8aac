"""A name for the code that decides a trial's result. Runs that differ in it are never pooled."""

import ast
import hashlib
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from streamrl import user_code
from streamrl.agents.table import AGENTS, BATCHED, STREAMING
from streamrl.envs.families import family_of
from streamrl.settings import Config

PACKAGE = Path(__file__).parents[1]
# case -> [today's digest, the name that it goes by], where `scripts/same_algorithm.py` found no change.
UNCHANGED = Path(__file__).with_name("unchanged.json")

_LOOP = (
    "trial.loop",
    "trial.history",
    "trial.resuming",
    "trial.learner",
    "settings.base",
    "user_code.importer",
)
_STREAMING = ("agents.streaming_learner", "agents.declaring")
_FOLLOWED = ("agents", "engine", "envs", "jit", "pickling", "seeds")


def algorithm(config: Config) -> str:
    """A digest of the source, or that of an earlier release which is known to give the same results."""
    digest = source_digest(str(config["agent"]))
    checked, name = _unchanged().get(case_of(config), (None, None))
    return name if name and checked == digest else digest


def case_of(config: Config) -> str:
    """Equal for the trials that one comparison of two releases speaks for."""
    env = str(config["env"])
    own = [key for key in ("agent", "network", "optimizer") if user_code.is_reference(config.get(key))]
    agent = "rule" if "agent" in own else config["agent"]
    family = family_of(env).name
    return " ".join([str(agent), env if family == "gym" else family, *(key for key in own if key != "agent")])


def source_digest(agent: str) -> str:
    """Of the loop, the agent and all that they import. A user's agent may build on any streaming one."""
    entries = [AGENTS[agent]] if agent in AGENTS else STREAMING.values()
    modules = tuple(entry.partition(":")[0].removeprefix("streamrl.") for entry in entries)
    return _digest(modules if agent in BATCHED else (*modules, *_STREAMING))


@cache
def _unchanged() -> dict[str, list[str]]:
    return json.loads(UNCHANGED.read_text())


@cache
def _digest(agents: tuple[str, ...]) -> str:
    found = {"agents.table": b""}  # it names every agent
    waiting = [*_LOOP, *agents]
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name], imports = _read(name)
            waiting += [other for other in imports if other.partition(".")[0] in _FOLLOWED]
    return hashlib.sha256(b"".join(sorted(found.values()))).hexdigest()[:12]


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """A digest of what the module does, without its layout, comments and docstrings; and what it imports."""
    stem = PACKAGE / module.replace(".", "/")
    path = next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)
    if path is None:  # a name within a module
        return b"", []
    tree, imports = ast.parse(path.read_bytes()), list[str]()
    for node in ast.walk(tree):
        imports += (
            name.removeprefix("streamrl.") for name in _imported(node) if name.startswith("streamrl.")
        )
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node, False):
            del node.body[0]
    return hashlib.sha256(ast.unparse(tree).encode()).digest(), imports


def _imported(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
