"""Checkpoint files: atomic, durable, checked on reading, and never able to run code."""

import io
import shutil
import zlib
from pathlib import Path
from typing import Any

from streamrl.records.files import replacing

FINAL = "final.pt"
SCRATCH = "scratch"


def save(path: Path, content: dict[str, Any]) -> None:
    import torch  # only where it is used, so that a sweep's driver goes without

    buffer = io.BytesIO()  # writing to a file itself, torch hides a full disk behind an error of its own
    torch.save(content, buffer)
    with replacing(path) as file:
        file.write(buffer.getbuffer())
        file.write(_checksum(buffer.getbuffer()))  # torch ignores what follows its archive


def load(path: Path) -> dict[str, Any] | None:
    """None for a file that is missing, cut short or corrupt."""
    import torch

    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    if data[-4:] != _checksum(memoryview(data)[:-4]):
        return None
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _checksum(data: memoryview) -> bytes:
    return zlib.crc32(data, 1).to_bytes(4)  # from 1, or four zeros would pass for an empty archive


def path_for(trial: Path, step: int) -> Path:
    return trial / f"checkpoint-{step:015d}.pt"


def newest_first(trial: Path) -> list[Path]:
    return sorted(trial.glob("checkpoint-*.pt"), reverse=True)


def drop_all(trial: Path) -> None:
    for path in newest_first(trial):
        path.unlink()
    shutil.rmtree(trial / SCRATCH, ignore_errors=True)
