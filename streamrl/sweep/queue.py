"""Which trial goes next, and whether one that ended badly goes again."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from streamrl.records import Busy, RunFolder
from streamrl.spaces import TrialSpec
from streamrl.sweep.resources import Resources

ATTEMPTS = 3  # in a row that fail with no new checkpoint
PAUSE_SECONDS = 1.0  # before a trial is tried again


@dataclass
class Job:
    spec: TrialSpec
    request: Resources
    checkpoint_step: int = 0
    failures: int = 0
    not_before: float = 0.0


class Queue:
    """Hands out trials while they fit in `capacity`, the largest first, so small ones fill what is left."""

    def __init__(self, folder: RunFolder, jobs: Iterable[Job], capacity: Resources) -> None:
        self.capacity = capacity
        self.active: dict[str, Job] = {}
        self.ended: list[tuple[TrialSpec, str, str | None]] = []  # with the state and the error
        self._folder = folder
        self._used = Resources()
        self._paused: deque[Job] = deque()
        self._waiting: dict[Resources, deque[Job]] = defaultdict(deque)
        for job in jobs:
            self._waiting[job.request].append(job)
        self._unended = Counter({request: len(jobs) for request, jobs in self._waiting.items()})

    @property
    def requests(self) -> list[Resources]:
        """The kinds of request among the trials that have yet to end."""
        return [request for request, count in self._unended.items() if count]

    def take(self) -> Job | None:
        while self._paused and self._paused[0].not_before <= time.monotonic():
            job = self._paused.popleft()
            self._waiting[job.request].appendleft(job)
        for request, jobs in sorted(self._waiting.items(), reverse=True):
            while jobs and (self._used + request).fits(self.capacity):
                job = jobs.popleft()
                if self._folder.running(job.spec.id):  # by another command, or by a node that has just died
                    self._pause(job)
                    continue
                self.active[job.spec.id] = job
                self._used += request
                return job
        return None

    def settle(self, trial_id: str, error: str | None) -> None:
        """Takes back a trial that has left its worker. Without an error, it costs no retry."""
        job = self.active.pop(trial_id)
        self._used -= job.request
        record = self._folder.trial(trial_id)
        if record.checkpoint_step > job.checkpoint_step:
            job.checkpoint_step, job.failures = record.checkpoint_step, 0
        job.failures += error is not None
        if record.finished:
            self._end(job, record.state)
        elif error is not None and job.failures >= ATTEMPTS:
            # A dead worker couldn't record its own failure.
            with suppress(Busy, OSError), self._folder.writer(job.spec) as writer:
                writer.update(state="failed", error=error)
            self._end(job, "failed", error)
        else:
            self._pause(job)

    def _pause(self, job: Job) -> None:
        job.not_before = time.monotonic() + PAUSE_SECONDS
        self._paused.append(job)

    def _end(self, job: Job, state: str, error: str | None = None) -> None:
        self.ended.append((job.spec, state, error))
        self._unended[job.request] -= 1
