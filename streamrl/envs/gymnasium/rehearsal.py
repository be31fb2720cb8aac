"""What games would do next, found in a forked process so that the games themselves stay where they are.

A checkpoint keeps the original's answer, and a resume is exact only if the restored copy gives the same.
"""

import builtins
import io
import os
import select
import signal
import sys
import time
import warnings
import zlib
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from streamrl import heartbeat
from streamrl.envs.game import Game
from streamrl.seeds import GlobalRandom

_STEPS = 512
_CPU_SECONDS, _SECONDS = 0.5, 3  # an environment that is slow, or that waits, is rehearsed for fewer steps
_HUNG_SECONDS = 20
_OUTSIDE = (
    "socket.",
    "subprocess.",
    "os.system",
    "os.exec",
    "os.posix_spawn",
    "os.remove",
    "os.rename",
    "sqlite3.",
)


def rehearse(games: Callable[[], Sequence[Game]], steps: int | None = None) -> list[int]:
    """A checksum of each step of seeded random play. Empty if that fails, or reaches outside the process."""
    read, write = os.pipe()
    with warnings.catch_warnings(
        action="ignore", category=DeprecationWarning
    ):  # of threads: hence the timeout
        child = os.fork()
    if not child:
        try:
            _cut_off(write)
            os.write(write, array("I", _checksums(games(), steps)).tobytes())  # at once: it is under PIPE_BUF
        finally:
            os._exit(0)
    try:
        os.close(write)
        answered = select.poll()
        answered.register(read)
        return list(array("I", os.read(read, 4 * _STEPS))) if answered.poll(1000 * _HUNG_SECONDS) else []
    finally:
        os.close(read)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        heartbeat.beat()


def _checksums(games: Sequence[Game], steps: int | None) -> list[int]:
    rng, checksums = np.random.default_rng(0), []
    with GlobalRandom(0):
        cpu_deadline, deadline = time.process_time() + _CPU_SECONDS, time.monotonic() + _SECONDS
        for step in range(steps or _STEPS):
            game = games[step % len(games)]
            frame, *rest = game.step(game.random_action(rng))
            checksum = zlib.crc32(
                repr([rest, game.raw_reward, game.timed_out]).encode(), zlib.crc32(frame.data)
            )
            if rest[1] or game.timed_out or step == _STEPS // 2:  # some state shows only in a new episode
                checksum = zlib.crc32(game.reset().data, checksum)
            checksums.append(checksum)
            if steps is None and (time.process_time() > cpu_deadline or time.monotonic() > deadline):
                break
    return checksums


def _cut_off(kept: int) -> None:
    """These steps never happened, so they must not reach a simulator, a log or a file."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in {int(path.name) for path in Path("/dev/fd").iterdir()} - {kept, nowhere}:
        os.dup2(nowhere, descriptor)
    plain_open = io.open

    def appending_nowhere(file: str, mode: str = "r", *args: object, **kwargs: object) -> object:
        return plain_open(os.devnull if "a" in mode else file, mode, *args, **kwargs)  # type: ignore[call-overload]

    def refuse(event: str, args: tuple) -> None:
        writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR) and args[0] != os.devnull
        if writes or event.startswith(_OUTSIDE):
            os._exit(0)

    builtins.open = io.open = appending_nowhere  # type: ignore[assignment]
    sys.dont_write_bytecode = True
    sys.addaudithook(refuse)
