"""What a trial prints is kept in its folder, over all its attempts."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from streamrl.records.files import retrying_stale

OUTPUT = "output.log"
MOST_BYTES = 1 << 20
_HEAD_BYTES, _TAIL_BYTES = MOST_BYTES // 8, MOST_BYTES // 2
_GAP = b"\n--- streamrl has left out the middle of this output ---\n"
ATTEMPT = "--- attempt at"


@contextmanager
def captured(trial: Path) -> Iterator[None]:
    """Standard output and error go straight to the file, so that a crash loses no last words."""
    path = trial / OUTPUT
    with path.open("ab", buffering=0) as file:
        before = file.tell()
        file.write(f"{ATTEMPT} {datetime.now():%F %T} on {socket.gethostname()} ---\n".encode())
        silent = file.tell()
        _flush()
        originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        for descriptor in originals:
            os.dup2(file.fileno(), descriptor)
        try:
            yield
        finally:
            with suppress(OSError):
                _flush()
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)
            with suppress(OSError):
                if path.stat().st_size == silent:
                    file.truncate(before) if before else path.unlink()
            trim(trial)


def trim(trial: Path) -> None:
    """Keeps the start and the end. In place, since a worker may hold the file open."""
    with suppress(OSError):
        if size(trial) > MOST_BYTES:
            with (trial / OUTPUT).open("r+b") as file:
                file.seek(-_TAIL_BYTES, os.SEEK_END)
                tail = file.read(_TAIL_BYTES)
                file.seek(_HEAD_BYTES)
                file.write(_GAP + tail)
                file.truncate()


def size(trial: Path) -> int:
    try:
        return (trial / OUTPUT).stat().st_size
    except OSError:
        return 0


@retrying_stale
def read_output(trial: Path) -> bytes:
    try:
        return (trial / OUTPUT).read_bytes()
    except FileNotFoundError:
        return b""


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
