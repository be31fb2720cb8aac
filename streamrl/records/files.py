"""Writes that a reader sees whole or not at all, and reads that bear with NFS."""

import errno
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, BinaryIO

PARTIAL = ".partial"
_STALE_PAUSES = (0, 0, 0, 0.01, 0.03, 0.1, 0.3, 1)  # seconds


def retrying_stale[**P, T](read: Callable[P, T]) -> Callable[P, T]:
    """On NFS, a file that another node replaces during a read gives ESTALE. Opening it again cures that."""

    @wraps(read)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        for pause in _STALE_PAUSES:
            try:
                return read(*args, **kwargs)
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise
            time.sleep(pause)
        return read(*args, **kwargs)

    return retrying


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete. A durable one survives a power cut."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
        if durable:
            sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, content: Mapping[str, object], durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


@retrying_stale
def read_json(path: Path) -> dict[str, Any] | None:
    """None for a file that is missing, cut short or emptied. As from `json`, the values are untyped."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None
    return content if content and isinstance(content, dict) else None


def is_gone(path: Path) -> bool:
    """Only if the file system says so. `exists` takes any error for that, and may answer from a cache."""
    try:
        path.open("rb").close()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
