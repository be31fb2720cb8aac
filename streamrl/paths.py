"""Paths as users type them."""

import os
from pathlib import Path

from streamrl.errors import BadInput


def expanded(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError as error:  # ~runs/a for ~/runs/a
        raise BadInput(f"can't find {path}: {error}") from error


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(expanded(path)))
