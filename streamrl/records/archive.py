"""Checkpoints and `final.pt`: atomic, durable, checked on reading, and read without running any code."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NotRequired, TypedDict, cast

from streamrl import heartbeat
from streamrl.errors import BadInput
from streamrl.records.files import replacing
from streamrl.records.writer import Snapshot
from streamrl.settings import Config

if TYPE_CHECKING:
    from torch import Tensor

FINAL = "final.pt"

_FIRST_CHECKSUM = 1  # from 0, four zeros would pass for an empty archive
_CHUNK_BYTES = 1 << 20


class StoredRecord(TypedDict):
    """The fields of `trial.json` that are read back from its copy."""

    id: str
    config: Config
    state: str
    step: int
    attempts: list[dict[str, object]]


class Final(TypedDict):
    """A learner adds what else its agent needs."""

    network: dict[str, Tensor]
    normalisers: dict[str, object]
    networks: NotRequired[dict[str, dict[str, Tensor]]]
    optimizer: NotRequired[object]
    record: StoredRecord
    tables: Snapshot


class _Summing:
    """Passes writes on to a file, and keeps a full disk's error, which torch would hide behind its own."""

    def __init__(self, file: BinaryIO) -> None:
        self.checksum = _FIRST_CHECKSUM
        self.error: OSError | None = None
        self._file = file

    def write(self, data: memoryview) -> None:
        heartbeat.beat()
        self.checksum = zlib.crc32(data, self.checksum)
        try:
            self._file.write(data)
        except OSError as error:
            self.error = error

    def flush(self) -> None:
        """Left to the file's owner."""


def save(path: Path, content: Mapping[str, object]) -> None:
    import torch  # only where it is used, so that a sweep's driver goes without

    with replacing(path) as file:
        stream = _Summing(file)
        torch.save(content, cast(BinaryIO, stream))
        if stream.error:
            raise stream.error
        file.write(stream.checksum.to_bytes(4))  # torch ignores what follows its archive


def load(path: Path) -> dict[str, object] | None:
    """None for a file that is missing, cut short or corrupt."""
    import torch

    if not path.exists():
        return None
    with path.open("rb") as file:
        checksum = _FIRST_CHECKSUM
        for left in range(path.stat().st_size - 4, 0, -_CHUNK_BYTES):
            heartbeat.beat()
            checksum = zlib.crc32(file.read(min(left, _CHUNK_BYTES)), checksum)
        if file.read() != checksum.to_bytes(4):
            return None
        file.seek(0)
        return torch.load(file, map_location="cpu", weights_only=True)


def read_final(trial: Path) -> Final:
    path = trial / FINAL
    final = load(path)
    if final is None:
        reason = "is damaged" if path.exists() else "doesn't exist. Give a finished trial's DIR/trials/ID"
        raise BadInput(f"{path} {reason}")
    return cast(Final, final)
