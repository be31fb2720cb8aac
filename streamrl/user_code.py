"""Settings that name a user's code.

`rules/sign.py:Sign` resolves to `sign.py:Sign@DIGEST`. The folder is dropped and the source's digest added,
so a trial's id follows the source wherever it lies, and the source that ran is the one that was hashed.
"""

import hashlib
import importlib.util
import os
import re
import sys
import traceback
import uuid
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from streamrl.errors import BadInput, unknown
from streamrl.paths import expanded
from streamrl.seeds import GlobalRandom as GlobalRandom

_REFERENCE = re.compile(r"(?:gym/)?(?P<file>.+\.py):(?P<name>\w+)(?:@(?P<digest>[0-9a-f]{12}))?", re.DOTALL)

_sources: dict[str, tuple[Path, bytes]] = {}
_folders: list[Path] = []


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def without_imports(value: object) -> str | None:
    return None


def pin(reference: str, beside: Path | None = None) -> str:
    """Reads the file, from the folder `beside` or the current one, and gives the reference to that source."""
    match = _parts(reference)
    if match["digest"]:
        return reference
    given = expanded(match["file"])
    path = beside / given if beside and (beside / given).is_file() else given
    try:
        source = path.read_bytes()
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}") from None
    source = source.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")  # one id, however it was saved
    digest = hashlib.sha256(source).hexdigest()[:12]
    _sources.setdefault(digest, (path.resolve(), source))
    return f"{reference[: match.start('file')]}{path.name}:{match['name']}@{digest}"


def load(reference: str) -> Any:
    """The object that a reference names."""
    match = _parts(pin(reference))
    module = _module(match["digest"], match["file"])
    if not hasattr(module, match["name"]):
        raise unknown(f"name in {match['file']}", match["name"], (n for n in vars(module) if n[0] != "_"))
    return getattr(module, match["name"])


def keep(config: Mapping[str, Any], folder: Path) -> None:
    """Copies the sources that a resolved config names to `folder`."""
    for match in (_parts(value) for value in config.values() if is_reference(value)):
        if match["digest"]:
            source = _source(match["digest"], match["file"])[1]
            target = folder / match["digest"] / match["file"]
            if not target.exists() or target.read_bytes() != source:
                target.parent.mkdir(parents=True, exist_ok=True)
                partial = target.with_name(uuid.uuid4().hex)
                partial.write_bytes(source)
                partial.replace(target)


def search(folder: Path) -> None:
    """Lets this process find the sources that were kept in `folder`."""
    if folder not in _folders:
        _folders.append(folder)


def blamed(error: Exception, culprit: str) -> BadInput:
    """`error`, at the last line of a user's file that it passed through, or else at `culprit`."""
    files = {os.fspath(path) for path, _ in _sources.values()}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else culprit
    return BadInput(f"{where}: {type(error).__name__}: {error}")


def _parts(reference: str) -> re.Match[str]:
    match = _REFERENCE.fullmatch(reference)
    if match is None:
        raise BadInput(f"'{reference}' is not of the form FILE.py:name")
    return match


def _source(digest: str, file: str) -> tuple[Path, bytes]:
    if digest not in _sources:
        for kept in (folder / digest / file for folder in _folders):
            if kept.is_file():
                pin(f"{kept}:_")
    if digest not in _sources:
        raise BadInput(f"the source of {file} with digest {digest} is not at hand; name the file without @")
    return _sources[digest]


def _module(digest: str, file: str) -> ModuleType:
    name = f"streamrl_user_{digest}"
    if name in sys.modules:
        return sys.modules[name]
    path, source = _source(digest, file)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = os.fspath(path)
    try:
        exec(compile(importlib.util.decode_source(source), path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        raise blamed(error, str(path)) from error
    return module
