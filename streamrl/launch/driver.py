"""One `streamrl sweep` on the job's Ray, through `ray job submit`, with its output in the job's log."""

import math
import os
import secrets
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from streamrl.errors import BadInput
from streamrl.launch import slurm
from streamrl.launch.cluster import Cluster, Process, Signals
from streamrl.launch.node import POLL_SECONDS, say, spawn
from streamrl.sweep.node import RAY
from streamrl.sweep.request import Request

REVIEW_SECONDS = 15


def run_sweep(
    cluster: Cluster, request: Request, signals: Signals, unwanted: Callable[[], bool]
) -> int | None:
    """The sweep's exit status, or None if it gave none. It is stopped on a signal, or once `unwanted`."""
    head, name = cluster.head, f"sweep-{secrets.token_hex(2)}"
    # Ray's shell would hear Slurm's TERM, and take the sweep with it before the trials had saved.
    sweep = ["exec", head.python, "-m", "streamrl", "sweep", *request.words()]
    command = [*RAY, "job", "submit", f"--address={head.dashboard}", f"--submission-id={name}", "--", *sweep]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    # The client would report a requeue as a failure, and crash on TERM, so the sweep's output bypasses it.
    output_path, client_log = Path(head.job_output.format(name)), Path(head.temp, "submit.log")
    output_path.touch()
    with client_log.open("w+b") as log, output_path.open("rb") as output:
        client = spawn(command, stdout=log, stderr=log, env=environment | head.variables)
        try:
            return _follow(cluster, client, name, signals, unwanted, output)
        except _Lost:
            log.seek(0)
            say(f"Ray has lost the sweep:\n{log.read()[-4000:].decode(errors='replace')}")
            return None
        finally:
            client.kill()
            client.wait()
            _relay(output)


class _Lost(Exception):
    pass


def _follow(
    cluster: Cluster,
    client: Process,
    name: str,
    signals: Signals,
    unwanted: Callable[[], bool],
    output: BinaryIO,
) -> int | None:
    review, dismissed = time.monotonic() + REVIEW_SECONDS, False
    deadlines: dict[bool, float] = {}
    cluster.warned.clear()
    while cluster.alive():
        _relay(output)
        if not (dismissed or signals.stopping) and time.monotonic() > review and cluster.sweeps():
            dismissed, review = unwanted(), time.monotonic() + REVIEW_SECONDS
        if dismissed or signals.stopping:
            cluster.warn_sweeps()
        if signals.stopping:
            # The sweep has yet to start, or Slurm is about to kill this job: the next allocation will tell.
            if not cluster.sweeps() and (signals.ended_by_slurm or not cluster.warned):
                return None
            cause = signals.ended_by_slurm  # TERM may follow a warning, and leave less time
            if cause not in deadlines and (seconds := _seconds_to_stop(signals)) < math.inf:
                say(f"the trials have {seconds:.0f} s to stop")
                deadlines[cause] = time.monotonic() + seconds
            if time.monotonic() > min(deadlines.values(), default=math.inf):
                say("the sweep hasn't stopped in time; its trials keep their last checkpoints")
                return None
        if client.poll() is not None:
            # The client's own status is only 0 or 1, and it can lose its connection while the sweep goes on.
            state, status = cluster.job_result(name)
            if state in ("SUCCEEDED", "FAILED", "STOPPED"):
                return status
            if not state and not cluster.sweeps() and not signals.ended_by_slurm:
                raise _Lost
        time.sleep(POLL_SECONDS)
    return None


def _seconds_to_stop(signals: Signals) -> float:
    """Less than is left: a job that reaches its limit isn't requeued, and a killed one can't tidy up."""
    with suppress(BadInput):  # a busy controller is asked again
        if not signals.ended_by_slurm:
            return 0.75 * slurm.seconds_left()
        seconds = slurm.kill_wait_seconds()
        return max(seconds - 5, 0.75 * seconds)
    return math.inf


def _relay(output: BinaryIO) -> None:
    sys.stdout.buffer.write(output.read())
    sys.stdout.flush()
