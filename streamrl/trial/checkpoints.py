"""Checkpoint files: atomic, durable, checked on reading, and never able to run code."""

import io
import shutil
import zipfile
from pathlib import Path
from typing import Any

import torch

from streamrl.records.files import replacing

FINAL = "final.pt"
SCRATCH = "scratch"


def save(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # writing to a file itself, torch hides a full disk behind an error of its own
    torch.save(content, buffer)
    with replacing(path) as file:
        file.write(buffer.getbuffer())


def load(path: Path) -> dict[str, Any] | None:
    """None for a file that is missing, cut short or corrupt."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    try:
        if zipfile.ZipFile(io.BytesIO(data)).testzip():  # torch writes checksums, but doesn't check them
            return None
    except (zipfile.BadZipFile, EOFError, NotImplementedError, ValueError):
        return None
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def path_for(trial: Path, step: int) -> Path:
    return trial / f"checkpoint-{step:015d}.pt"


def newest_first(trial: Path) -> list[Path]:
    return sorted(trial.glob("checkpoint-*.pt"), reverse=True)


def drop_all(trial: Path) -> None:
    for path in newest_first(trial):
        path.unlink()
    shutil.rmtree(trial / SCRATCH, ignore_errors=True)
