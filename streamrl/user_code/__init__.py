"""Settings that name a user's code.

`rules/sign.py:Sign` resolves to `sign.py:Sign@DIGEST`, and `gym/lab.envs:Maze-v0` gains a digest too. It
covers the source and the local modules that it imports. So a trial's id follows the code wherever it lies,
and the code that runs is the code that was hashed.
"""

import importlib
import re
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

from streamrl.errors import BadInput, unknown
from streamrl.paths import expanded
from streamrl.seeds import GlobalRandom as GlobalRandom
from streamrl.user_code import importer, sources
from streamrl.user_code.importer import is_users as is_users
from streamrl.user_code.sources import Sources

_DIGEST = r"(?:@(?P<digest>[0-9a-f]{12}))"
_FILE = re.compile(rf"(?:gym/)?(?P<file>.+\.py):(?P<name>\w+){_DIGEST}?", re.DOTALL)
_MODULE = re.compile(rf"gym/(?P<module>[\w.]+)(?<!\.py):(?P<name>[^:@]+){_DIGEST}?")

_known: dict[str, Sources] = {}
_folders: list[Path] = []


def is_reference(value: object) -> bool:
    """Whether it has the form FILE.py:name."""
    return isinstance(value, str) and ".py:" in value and _FILE.fullmatch(value) is not None


def named_in(config: Mapping[str, object]) -> list[str]:
    """The pinned references in a resolved config."""
    return [
        value
        for key, value in config.items()
        if isinstance(value, str) and "@" in value and "." not in key and _match(value)
    ]


def pin(reference: str, beside: Path | None = None) -> str:
    """Reads the file, from the folder `beside` or the current one, and gives the reference to that source."""
    match = _file_parts(reference)
    if match["digest"]:
        return reference
    given = expanded(match["file"])
    path = beside / given if beside and (beside / given).is_file() else given
    found = sources.of_file(path.absolute())
    _known[found.digest] = found
    return f"{reference[: match.start('file')]}{path.name}:{match['name']}@{found.digest}"


def pin_module(env: str, beside: Path | None = None) -> str:
    """`gym/MODULE:ID` with the module's digest, unless it belongs to an installed library."""
    if kept := re.fullmatch(r"gym/(.*/)([0-9a-f]{12})/([\w.]+:[^:@]+)", env):  # as `kept_at` writes it
        search((beside or Path()).absolute() / expanded(kept[1]))
        return f"gym/{kept[3]}@{kept[2]}"
    match = _MODULE.fullmatch(env)
    if match is None or match["digest"]:
        return env
    found = sources.of_module(match["module"], beside)
    if not found.modules:
        return env
    _known[found.digest] = found
    return f"{env}@{found.digest}"


def load(reference: str) -> Callable[..., object]:
    """The class or function that FILE.py:name names."""
    match = _file_parts(reference := pin(reference))
    try:
        module = importer.run(_sources(reference))
    except BadInput:
        raise
    except Exception as error:
        raise blamed(error, match["file"]) from error
    if not hasattr(module, match["name"]):
        raise unknown(f"name in {match['file']}", match["name"], (n for n in vars(module) if n[0] != "_"))
    return getattr(module, match["name"])


def gym_id(env: str) -> str:
    """What `gymnasium.make` takes for a `gym/` name. A pinned module is imported first, from its copy."""
    match = _MODULE.fullmatch(env)
    if match is None or not match["digest"]:
        return env.removeprefix("gym/")
    importer.serve(_sources(env))
    try:
        importlib.import_module(match["module"])
    except Exception as error:
        raise blamed(error, match["module"]) from error
    return f"{match['module']}:{match['name']}"


def start(config: Mapping[str, object], seed: int) -> None:
    """Makes a trial's modules run afresh, so that nothing is left of this process's earlier trials."""
    importer.start([_sources(reference) for reference in named_in(config)], seed)


def keep(config: Mapping[str, object], folder: Path) -> None:
    """Copies the sources that a resolved config names to `folder`."""
    for reference in named_in(config):
        _sources(reference).keep(folder)


def search(folder: Path) -> None:
    """Lets this process find the sources that were kept in `folder`."""
    if folder not in _folders:
        _folders.append(folder)


def kept_file(digest: str, name: str) -> Path | None:
    return next((path for folder in _folders[::-1] if (path := folder / digest / name).exists()), None)


def kept_at[T](value: T, folder: str) -> T | str:
    """A setting that names code or a trial to start from, rewritten to name the copy in `folder`."""
    match = re.fullmatch(r"(gym/)?(.+)@([0-9a-f]{12})", str(value))
    if match is None:
        return value
    return f"{match[1] or ''}{folder}/{match[3]}" + (f"/{match[2]}" if ":" in match[2] else "")


def without_imports(value: object) -> str | None:
    """A pinned reference as it would be if imports didn't count; None if that makes no difference."""
    if not (isinstance(value, str) and "@" in value and _match(value)):
        return None
    found, name = _sources(value), value.rpartition("@")[0]
    former = f"{name}@{sources.digest_of(found.main, {})}" if found.main else name
    return None if former == value else former


def blamed(error: Exception, culprit: str) -> BadInput:
    """`error`, at the last line of a user's file that it passed through, or else at `culprit`."""
    files = {
        str(file.path) for found in _known.values() for file in (found.main, *found.modules.values()) if file
    }
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else culprit
    return BadInput(f"{where}: {type(error).__name__}: {error}")


def _match(reference: str) -> re.Match[str] | None:
    return _FILE.fullmatch(reference) or _MODULE.fullmatch(reference)


def _file_parts(reference: str) -> re.Match[str]:
    match = _FILE.fullmatch(reference)
    if match is None:
        raise BadInput(f"'{reference}' is not of the form FILE.py:name")
    return match


def _sources(reference: str) -> Sources:
    """Those that were read in this process, or else a run folder's copy."""
    match = _match(reference)
    assert match is not None
    digest, file = match["digest"], match.groupdict().get("file")
    if digest not in _known:
        copies = (sources.of_copy(folder / digest, file) for folder in _folders[::-1])
        found = next(filter(None, copies), None)
        if found is None:
            name = reference.rpartition("@")[0]
            raise BadInput(f"no whole copy of {name} has the digest {digest}; name the code without the @")
        _known[digest] = found
    return _known[digest].named(file)
