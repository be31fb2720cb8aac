"""Checkpoint files: atomic, durable, checked on reading, and never able to run code."""

import shutil
import zlib
from pathlib import Path
from typing import Any, BinaryIO

from streamrl.records.files import replacing

FINAL = "final.pt"
SCRATCH = "scratch"

_FIRST_CHECKSUM = 1  # from 0, four zeros would pass for an empty archive
_CHUNK_BYTES = 1 << 20


class _Summing:
    """Passes writes on to a file, and keeps a full disk's error, which torch would hide behind its own."""

    def __init__(self, file: BinaryIO) -> None:
        self.checksum = _FIRST_CHECKSUM
        self.error: OSError | None = None
        self._file = file

    def write(self, data: memoryview) -> None:
        self.checksum = zlib.crc32(data, self.checksum)
        try:
            self._file.write(data)
        except OSError as error:
            self.error = error

    def flush(self) -> None:
        """Left to the file's owner."""


def save(path: Path, content: dict[str, Any]) -> None:
    import torch  # only where it is used, so that a sweep's driver goes without

    with replacing(path) as file:
        stream: Any = _Summing(file)
        torch.save(content, stream)
        if stream.error:
            raise stream.error
        file.write(stream.checksum.to_bytes(4))  # torch ignores what follows its archive


def load(path: Path) -> dict[str, Any] | None:
    """None for a file that is missing, cut short or corrupt."""
    import torch

    if not path.exists():
        return None
    with path.open("rb") as file:
        checksum = _FIRST_CHECKSUM
        for left in range(path.stat().st_size - 4, 0, -_CHUNK_BYTES):
            checksum = zlib.crc32(file.read(min(left, _CHUNK_BYTES)), checksum)
        if file.read() != checksum.to_bytes(4):
            return None
        file.seek(0)
        return torch.load(file, map_location="cpu", weights_only=True)


def path_for(trial: Path, step: int) -> Path:
    return trial / f"checkpoint-{step:015d}.pt"


def newest_first(trial: Path) -> list[Path]:
    return sorted(trial.glob("checkpoint-*.pt"), reverse=True)


def drop_all(trial: Path) -> None:
    for path in newest_first(trial):
        path.unlink()
    shutil.rmtree(trial / SCRATCH, ignore_errors=True)
