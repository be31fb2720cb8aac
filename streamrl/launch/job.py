"""One allocation of a sweep's job: start Ray, submit the sweep, and requeue if it isn't complete."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from subprocess import Popen

from streamrl.errors import BadInput
from streamrl.launch import slurm
from streamrl.launch.cluster import POLL_SECONDS, Cluster, NotStarted, Signals, Unfit, ray_cluster, say
from streamrl.launch.node import RAY, spawn
from streamrl.launch.snapshot import Request, check_libraries, request_in
from streamrl.records import RunFolder
from streamrl.records.files import read_json, write_json
from streamrl.trial.signals import STOPPED

MAX_IDLE_ALLOCATIONS = 3
_ID = "sweep"  # among Ray's jobs
# The statuses of `streamrl sweep` that another allocation wouldn't change.
_FINAL = {0: "the sweep is complete", 1: "the sweep ended with failures", 2: "the sweep was refused"}


@dataclass
class Tally:
    """What a job remembers from one allocation to the next."""

    allocations: int = 0
    idle: int = 0


def run_allocation(snapshot: Path) -> int:
    signals = Signals()
    request = request_in(snapshot)
    if request is None:
        raise BadInput(f"{snapshot} has lost its request.json. Submit the sweep again.")
    job_id, nodes = os.environ["SLURM_JOB_ID"], os.environ["SLURM_JOB_NODELIST"]
    tally = Tally(**read_json(snapshot / "tally.json") or {})
    tally.allocations += 1

    def enter(state: str, message: str) -> None:
        say(message)
        write_json(snapshot / "tally.json", asdict(tally))
        log = slurm.log_path(request.out, job_id)
        details = {"allocation": tally.allocations, "nodes": nodes} | (
            {"log": str(log)} if log.exists() else {}
        )
        slurm.note_job(request.out, job_id, state, **details)

    enter("running", f"job {job_id}, allocation {tally.allocations}, on {nodes}")
    try:
        check_libraries(snapshot)
        before = _saved_steps(request.out)
        status = _attempt(request, signals, is_first=tally.allocations == 1)
    except BadInput as error:
        enter("failed", str(error))
        return 2
    if status in _FINAL and (status != 1 or request.has_ended()):  # a driver that crashes gives 1 too
        enter("failed" if status else "complete", _FINAL[status])
        return status
    progressed = _saved_steps(request.out) > before
    if signals.ended_by_slurm:  # it requeues a preempted job itself, and that is no fault of the sweep's
        tally.idle = 0 if progressed else tally.idle
        enter("stopped", "Slurm has ended this allocation")
        return STOPPED
    tally.idle = 0 if progressed else tally.idle + 1
    if tally.idle >= MAX_IDLE_ALLOCATIONS:
        advice = "Mend what this log shows, or raise the time limit, and submit again."
        enter("failed", f"stopping for good: {tally.idle} allocations in a row made no progress. {advice}")
        return 1
    enter("requeued", "requeueing")
    if not _requeue(job_id, signals):
        enter("stopped", "Slurm won't requeue this job. Submit the same command again to go on.")
    return STOPPED


def _requeue(job_id: str, signals: Signals) -> bool:
    for _ in range(5):  # a busy controller times out now and then
        try:
            slurm.requeue(job_id)
            return True
        except BadInput as error:
            if signals.ended_by_slurm:  # the requeue's own TERM can reach scontrol
                return True
            say(str(error))
            time.sleep(10)
    return False


def _saved_steps(folder: Path) -> int:
    records = RunFolder.open(folder).trials()
    return sum(record.step + 1 if record.finished else record.checkpoint_step for record in records)


def _attempt(request: Request, signals: Signals, is_first: bool) -> int | None:
    """The sweep's exit status, or None if it gave none."""
    doctor_arguments = [f"--out={request.out}", *([f"--wandb={request.wandb}"] if request.wandb else [])]
    try:
        with ray_cluster(signals, doctor_arguments) as cluster:
            return _submit(cluster, request, signals)
    except (NotStarted, BadInput, OSError) as error:
        # At first the set-up is to blame. Later it is more likely one bad node, and worth another try.
        if isinstance(error, Unfit) and is_first:
            raise BadInput(str(error)) from None
        say(str(error))
        return None


def _requeue_deadline() -> float | None:
    """Slurm never requeues a job that reaches its limit, so a trial that hangs isn't awaited to the end."""
    with suppress(BadInput):  # a busy controller is asked again
        seconds = 0.75 * slurm.seconds_left()
        say(f"the trials have {seconds:.0f} s to stop")
        return time.monotonic() + seconds
    return None


def _submit(cluster: Cluster, request: Request, signals: Signals) -> int | None:
    head, sweep = cluster.head, [sys.executable, "-m", "streamrl", "sweep", *request.words()]
    command = [*RAY, "job", "submit", f"--address={head.dashboard}", f"--submission-id={_ID}", "--", *sweep]
    # The client would report a requeue as a failure, and crash on TERM, so the sweep's output bypasses it.
    head.job_output(_ID).touch()
    with head.log.open("ab") as log, head.job_output(_ID).open("rb") as output:
        client = spawn(command, env=head.environment, stdout=log, stderr=log)

        def relay() -> None:
            sys.stdout.buffer.write(output.read())
            sys.stdout.flush()

        try:
            return _follow(cluster, client, signals, relay)
        finally:
            relay()


def _follow(cluster: Cluster, client: Popen, signals: Signals, relay: Callable[[], None]) -> int | None:
    deadline = None
    while cluster.alive():
        relay()
        if signals.received:
            cluster.warn_sweeps()
            # The sweep has yet to start, or Slurm is about to kill this job: the next allocation will tell.
            if not cluster.sweeps() and (signals.ended_by_slurm or not cluster.warned):
                return None
        if signals.received and not signals.ended_by_slurm:
            deadline = deadline or _requeue_deadline()
            if deadline and time.monotonic() > deadline:
                say("the sweep hasn't stopped in time; its trials keep their last checkpoints")
                return None
        if client.poll() is not None:
            # The client's own status is only 0 or 1, and it can lose its connection while the sweep goes on.
            job = cluster.get(f"/api/jobs/{_ID}")
            if job and job["status"] in ("SUCCEEDED", "FAILED", "STOPPED"):
                return job["driver_exit_code"]
            if not job and not cluster.sweeps() and not signals.ended_by_slurm:
                say(f"Ray has lost the sweep:\n{cluster.head.last_words()}")
                return None
        time.sleep(POLL_SECONDS)
    say(f"Ray's head has ended:\n{cluster.head.last_words()}")
    return None
