"""One writer per trial, across the nodes that share a run folder.

Each would-be writer makes a file of its own, `locks/TRIAL.NODE.TOKEN`, and goes ahead only if it then
sees no other live one. On the holder's node, the kernel knows at once whether it is alive. Other nodes go
by its heartbeat, because a shared file system may not pass locks on, or may keep a dead node's for ever.
(filelock's lease won't do: a peer must watch one for its whole term to call it dead, and `status` can't.)
"""

import fcntl
import hashlib
import os
import random
import secrets
import socket
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from streamrl.errors import BadInput
from streamrl.records.files import retrying_stale

HEARTBEAT_SECONDS = 10
LEASE_SECONDS = 90  # longer than the minute for which NFS may cache a file's times


class Busy(Exception):
    """Another live process is writing this trial."""


class Beat(NamedTuple):
    time: float
    certain: bool  # whether the kernel vouches for its holder


class TrialLock:
    def __init__(self, locks: Path, trial_id: str) -> None:
        locks.mkdir(exist_ok=True)
        for _ in range(4):  # two that arrive together both step back, so try again
            self.path = locks / f"{trial_id}.{_node()}.{secrets.token_hex(4)}"
            self._lock_own_file()
            others = [path for path in _files(locks, trial_id) if path != self.path]
            if not any(map(_last_beat, others)) and self.path.exists():
                break
            self._remove()
            time.sleep(random.SystemRandom().uniform(0, 0.05))
        else:
            raise Busy(f"trial {trial_id} is being run by another command")
        for path in others:
            path.unlink(missing_ok=True)
        self._released = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    @retrying_stale
    def check(self) -> None:
        """Raises if another node took the trial over while this process was suspended or cut off."""
        try:
            os.utime(self.path)
        except FileNotFoundError:
            raise Busy(f"the lock {self.path} was taken over or moved") from None

    def release(self) -> None:
        self._released.set()
        self._remove()

    def _lock_own_file(self) -> None:
        self._file = self.path.open("xb")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX)
        except OSError as error:
            self._remove()
            raise BadInput(
                f"the file system of {self.path.parents[1]} refuses file locks (flock: {error.strerror}). "
                "Use a folder on another one, or have it mounted with the option `flock` or `localflock`."
            ) from error

    def _remove(self) -> None:
        self._file.close()
        self.path.unlink(missing_ok=True)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # the next write's check reports it
                os.utime(self.path)


def held(locks: Path, trial_id: str | None) -> set[str]:
    """The ids of the trials that a live process is writing."""
    return set(last_beats(locks, trial_id))


def last_beats(locks: Path, trial_id: str | None = None) -> dict[str, Beat]:
    """Of the live locks, by trial."""
    return {_trial(path): beat for path in _files(locks, trial_id) if (beat := _last_beat(path))}


def clear_dead(locks: Path, trial_id: str) -> None:
    """On a dead holder's own node, this spares the other nodes the wait for its lease."""
    for path in _files(locks, trial_id):
        if not _last_beat(path):
            path.unlink(missing_ok=True)


def _trial(path: Path) -> str:
    return path.name.partition(".")[0]


@retrying_stale
def _files(locks: Path, trial_id: str | None) -> list[Path]:
    try:
        paths = list(locks.iterdir())  # `glob` would take any error for an empty folder
    except FileNotFoundError:
        return []
    return [path for path in paths if _trial(path) and trial_id in (None, _trial(path))]


@retrying_stale
def _last_beat(path: Path) -> Beat | None:
    """None if the holder is dead."""
    try:
        with path.open("rb") as file:  # opening makes NFS fetch fresh times
            beat = os.fstat(file.fileno()).st_mtime
            if f".{_node()}." in path.name:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return Beat(beat, certain=True)
                except OSError:  # nothing on this node can lock it, so nothing holds it
                    pass
                return None
    except FileNotFoundError:
        return None
    return Beat(beat, certain=False) if time.time() - beat < LEASE_SECONDS else None


@cache
def _node() -> str:
    """Names the running kernel, which containers share whatever their host names and process ids."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    name = boot_id.read_text() if boot_id.exists() else socket.gethostname()
    return hashlib.sha256(name.encode()).hexdigest()[:8]
