"""The driver's watch over a queue: its workers, its nodes, other commands, and when to end."""

import math
import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import ray

from streamrl.errors import BadInput
from streamrl.records.lock import HEARTBEAT_SECONDS, Beat
from streamrl.sweep import failures
from streamrl.sweep.connection import NODE_LABEL, live_nodes
from streamrl.sweep.failures import Failure
from streamrl.sweep.job import Job, TrialError, Worker
from streamrl.sweep.queue import Queue
from streamrl.sweep.watchdog import STOP_SECONDS

POLL_SECONDS = 1.0
CUT_WAIT_SECONDS = 600.0  # for which `exit_when_idle` stays for a cut that other commands are nearing
_PINNED_SECONDS = 300.0  # for which a job waits for the one node that it was meant for
_FOLDER_SECONDS = 120.0  # for which the run folder may go on giving errors
_NODE_SECONDS = 60.0


@dataclass
class _Attempt:
    step: int
    earlier: int  # attempts
    offered: float = field(default_factory=time.monotonic)
    worker: Worker | None = None
    beat: Beat | None = None
    silent_seconds: float = 0
    frozen: bool = False


class Supervisor:
    def __init__(
        self,
        queue: Queue,
        stop: Callable[[], bool],
        exit_when_idle: bool = False,
        show: Callable[[], None] = lambda: None,
    ) -> None:
        self.queue = queue
        self.stopping = False
        self.error: OSError | BadInput | None = None  # the folder's, if that is why it stopped
        self.idle = False  # it ended by itself, perhaps leaving trials to other commands
        self._stop, self._exit_when_idle, self._show = stop, exit_when_idle, show
        self._attempts: dict[str, _Attempt] = {}
        self._unsettled: list[tuple[str, Failure | None, bool]] = []
        self._held: set[str] = set()  # by any command
        self._polled = self._busy = time.monotonic()
        self._first_error = self._last_error = -math.inf
        self._read_all_at = 0.0

    def next_job(self) -> Job | None:
        if not self.stopping and self._stop():
            self._recall()
        job = None
        with self._bearing_with_the_folder():
            self._settle()
            if time.monotonic() - self._polled > POLL_SECONDS:
                self._poll()
            if job := None if self.stopping else self.queue.take():
                record = self.queue.agenda.records[job.spec.id]
                self._attempts[job.spec.id] = _Attempt(record.step, len(record.attempts))
        return job

    def is_over(self) -> bool:
        if self.queue.active:
            self._busy = time.monotonic()
            return False
        with self._bearing_with_the_folder():
            if not self.stopping and self._is_idle():
                self._poll(read_all=True)
                self.idle = self._is_idle()
            self.queue.agenda.publish()
        return self.stopping or self.idle

    def waits_in_vain(self, job: Job) -> bool:
        """For a job that has no worker yet. It may be waiting for cores that someone else holds."""
        nodes = [node for node, room in self.queue.nodes.items() if job.request.fits(room)]
        if job.node and (job.node not in nodes or self._waited(job) > _PINNED_SECONDS):
            return True
        return self.stopping or job.avoid.issuperset(nodes)

    def started(self, job: Job, worker: Worker) -> None:
        self._attempts[job.spec.id].worker = worker
        self.queue.node_of[job.spec.id] = worker.node

    def ended(self, job: Job, failure: Failure | None = None, paused: bool = False) -> None:
        del self._attempts[job.spec.id]
        self._unsettled.append((job.spec.id, failure, paused))

    def failed(self, job: Job, error: Exception) -> None:
        attempt, cause = self._attempts[job.spec.id], getattr(error, "cause", None)
        if isinstance(cause, TrialError):
            self.ended(job, failures.of_exception(str(cause)))
        elif attempt.worker is None:
            self._note_node(job, str(error))
            self.ended(job, Failure("error", f"its worker didn't start\n\n{error}"))
        else:
            self.ended(job, self._look_into_death(job, attempt, attempt.worker, error))

    def _waited(self, job: Job) -> float:
        return time.monotonic() - self._attempts[job.spec.id].offered

    def _note_node(self, job: Job, account: str) -> None:
        """Ray's account of a worker that never reported may give its address."""
        for node in ray.nodes():
            if node["Alive"] and re.search(rf"\bip[=:] ?{re.escape(node['NodeManagerAddress'])}\b", account):
                self.queue.node_of[job.spec.id] = node["NodeID"]

    def _look_into_death(
        self, job: Job, attempt: _Attempt, worker: Worker, error: Exception
    ) -> Failure | None:
        """None where the whole node was lost, which is no fault of the trial's."""
        remains = _on_node(worker.node, failures.remains, job.path)
        if attempt.frozen:
            return Failure("hang", f"hung: its whole process stood still for {attempt.silent_seconds:.0f} s")
        if remains is None and worker.node not in live_nodes():
            return None
        printed, oom_kills = remains or failures.Remains()
        return failures.of_death(printed, f"{type(error).__name__}: {error}", oom_kills > worker.oom_kills)

    def _recall(self) -> None:
        self.stopping = True
        self.queue.claims.release_all()
        for attempt in self._attempts.values():
            attempt.silent_seconds = 0

    def _settle(self) -> None:
        while self._unsettled:
            self.queue.settle(*self._unsettled[0])
            del self._unsettled[0]

    def _poll(self, read_all: bool = False) -> None:
        queue, agenda, now = self.queue, self.queue.agenda, time.monotonic()
        elapsed, self._polled = min(now - self._polled, 5), now  # longer, and this process was stopped too
        queue.nodes = live_nodes()
        beats = queue.claims.survey()
        moved = (self._held | queue.elsewhere | beats.keys()) & agenda.specs.keys()
        self._held = beats.keys() & agenda.specs.keys()
        if read_all := read_all or now > self._read_all_at:  # other commands' trials can pass unseen
            moved |= {trial_id for trial_id, record in agenda.records.items() if not record.finished}
        queue.read(moved, still_held=self._held)
        if read_all:
            self._read_all_at = now + max(10, 100 * (time.monotonic() - now))
        for trial_id, attempt in self._attempts.items():
            self._follow(queue.active[trial_id], attempt, beats.get(trial_id), elapsed)
        agenda.publish()
        fitting = [r for r in queue.requests if any(map(r.fits, queue.nodes.values()))]
        if queue.requests and not fitting and not queue.active:  # their only nodes are lost
            self._recall()
        self._show()

    def _follow(self, job: Job, attempt: _Attempt, beat: Beat | None, elapsed: float) -> None:
        record = self.queue.agenda.records[job.spec.id]
        if record.step > attempt.step:
            self.queue.worked(job.spec.id)
        attempt.step = record.step
        if not attempt.worker or attempt.frozen:
            return
        # A worker's own watchdog ends most hangs, but can't hear of a stop while compiled code holds the GIL.
        attempt.silent_seconds = attempt.silent_seconds + elapsed if beat == attempt.beat else 0
        attempt.beat = beat
        limit = STOP_SECONDS if self.stopping else job.stall_seconds(len(record.attempts) > attempt.earlier)
        if limit and attempt.silent_seconds > limit + 1.5 * HEARTBEAT_SECONDS:
            attempt.frozen = True
            _on_node(attempt.worker.node, os.kill, attempt.worker.pid, signal.SIGKILL)

    def _is_idle(self) -> bool:
        queue, agenda = self.queue, self.queue.agenda
        may_leave = self._exit_when_idle and all(map(queue.claims.is_alive, queue.elsewhere))
        if queue.requests or (queue.elsewhere and not may_leave):
            return False
        at_a_rung = any(not agenda.outcome(i) and not agenda.is_due(i) for i in agenda.own)
        patient = not self._exit_when_idle or time.monotonic() - self._busy < CUT_WAIT_SECONDS
        return not (at_a_rung and self._held and patient)

    @contextmanager
    def _bearing_with_the_folder(self) -> Iterator[None]:
        """A shared file system's passing errors are no reason to end every trial."""
        try:
            yield
        except (OSError, BadInput) as error:
            now = time.monotonic()
            if now - self._last_error > _FOLDER_SECONDS / 2:
                self._first_error = now
            self._last_error = now
            if self.stopping and self._unsettled:
                self.queue.active.pop(self._unsettled.pop(0)[0], None)
            elif not self.stopping and now - self._first_error > _FOLDER_SECONDS:
                self.error = error
                self._recall()


def _on_node[*Arguments, T](
    node: str, function: Callable[[*Arguments], T], *arguments: *Arguments
) -> T | None:
    """None if the call fails, or the node doesn't answer."""
    with suppress(OSError, ray.exceptions.RayError):
        if node == ray.get_runtime_context().get_node_id():
            return function(*arguments)
        if node in live_nodes():
            options = {"num_cpus": 0, "max_retries": 0, "label_selector": {NODE_LABEL: node}}
            call = ray.remote(lambda: function(*arguments)).options(**options)
            return ray.get(call.remote(), timeout=_NODE_SECONDS)
    return None
