"""One writer per trial, across the nodes that share a run folder.

Each would-be writer makes a file of its own, `locks/TRIAL.NODE.TOKEN`, and goes ahead only if it then
sees no other live one. On the holder's node, the kernel knows at once whether it is alive. Other nodes go
by its heartbeat, because a shared file system may not pass locks on, or may keep a dead node's for ever.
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

HEARTBEAT_SECONDS = 10
LEASE_SECONDS = 90  # longer than the minute for which NFS may cache a file's times


class Busy(Exception):
    """Another live process is writing this trial."""


class TrialLock:
    def __init__(self, locks: Path, trial_id: str) -> None:
        locks.mkdir(exist_ok=True)
        for _ in range(4):  # two that arrive together both step back, so try again
            self._path = locks / f"{trial_id}.{_node()}.{secrets.token_hex(4)}"
            self._file = self._path.open("xb")
            fcntl.flock(self._file, fcntl.LOCK_EX)
            others = [path for path in _files(locks, trial_id) if path != self._path]
            if not any(map(_alive, others)) and self._path.exists():
                break
            self._remove()
            time.sleep(random.SystemRandom().uniform(0, 0.05))
        else:
            raise Busy(f"trial {trial_id} is being run by another command")
        for path in others:
            path.unlink(missing_ok=True)
        self._released = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def check(self) -> None:
        """Raises if another node took the trial over while this process was suspended or cut off."""
        try:
            os.utime(self._path)
        except FileNotFoundError:
            raise Busy(f"the lock {self._path} was taken over or moved") from None

    def release(self) -> None:
        self._released.set()
        self._remove()

    def _remove(self) -> None:
        self._file.close()
        self._path.unlink(missing_ok=True)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # the next write's check reports it
                os.utime(self._path)


def held(locks: Path, trial_id: str | None) -> set[str]:
    """The ids of the trials that a live process is writing."""
    return {path.name.partition(".")[0] for path in _files(locks, trial_id) if _alive(path)}


def _files(locks: Path, trial_id: str | None) -> list[Path]:
    return [path for path in locks.glob("[!.]*") if trial_id in (None, path.name.partition(".")[0])]


def _alive(path: Path) -> bool:
    try:
        with path.open("rb") as file:  # opening makes NFS fetch fresh times
            if f".{_node()}." not in path.name:
                return time.time() - os.fstat(file.fileno()).st_mtime < LEASE_SECONDS
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@cache
def _node() -> str:
    """Names the running kernel, which containers share whatever their host names and process ids."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    name = boot_id.read_text() if boot_id.exists() else socket.gethostname()
    return hashlib.sha256(name.encode()).hexdigest()[:8]
