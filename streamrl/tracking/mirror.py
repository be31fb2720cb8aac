"""A run folder mirrored to W&B while a sweep runs.

The client lives in one process of its own, which reads only the folder. Whatever it does, the sweep waits
for it only at the end, and then not for long.
"""

import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamrl.errors import BadInput
from streamrl.records import RunFolder
from streamrl.tracking.project import check_project, choose_project, remember_project

__all__ = ["check_project", "mirrored"]

GRACE_SECONDS = 30


@contextmanager
def mirrored(folder_path: str | os.PathLike[str], project: str) -> Iterator[None]:
    """Mirrors the folder while the body runs, and for at most GRACE_SECONDS after. Raises nothing itself."""
    worker = _start(folder_path, project)
    if worker is None:
        yield
        return
    relay = threading.Thread(target=_relay, args=(worker.stdout,), daemon=True)
    relay.start()
    try:
        yield
        with suppress(OSError, subprocess.TimeoutExpired):
            assert worker.stdin is not None
            worker.stdin.write(b"\n")
            with suppress(subprocess.TimeoutExpired):
                worker.wait(GRACE_SECONDS / 6)
            if worker.returncode is None:
                _say(f"sending the last rows, for up to {GRACE_SECONDS} s")
                worker.wait(GRACE_SECONDS * 5 / 6)
    finally:
        worker.terminate()
        with suppress(subprocess.TimeoutExpired):
            worker.wait(5)
        worker.kill()
        relay.join(5)
    if worker.wait() != 0:
        _say(f"not up to date. `streamrl sync {shlex.quote(str(folder_path))}` sends the rest.")


def _start(folder_path: str | os.PathLike[str], project: str) -> subprocess.Popen[bytes] | None:
    try:
        folder: Path = RunFolder.open(folder_path).path
        project = choose_project(folder, project)
        remember_project(folder, project)
        return subprocess.Popen(
            [sys.executable, "-m", "streamrl.tracking.worker", str(folder), project, str(os.getpid())],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C is for the sweep, whose last checkpoints we then send
        )
    except (OSError, BadInput) as error:
        _say(f"the mirror did not start ({error})")
        return None


def _relay(lines: Iterable[bytes]) -> None:
    """Through this process's stderr, so that a progress bar makes room for them."""
    for line in lines:
        _say(line.decode(errors="replace").rstrip())


def _say(message: str) -> None:
    with suppress(OSError):
        print(f"W&B: {message}", file=sys.stderr)
