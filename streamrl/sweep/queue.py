"""Which trial goes next and where, and whether one that ended badly goes again."""

import heapq
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from streamrl.sweep.agenda import Agenda
from streamrl.sweep.claims import Claims
from streamrl.sweep.failures import Failure
from streamrl.sweep.health import Health
from streamrl.sweep.job import Job
from streamrl.sweep.resources import Packing, Resources, spread_over_gpus

ATTEMPTS = 3  # in a row that fail with no new checkpoint
PAUSE_SECONDS = 1.0  # before a trial is tried again


class Turn(NamedTuple):
    """Trials go in this order."""

    is_on_cpu: bool  # the others can fill the cores that GPU trials leave
    rung: int  # the sooner a rung is full, the sooner its cut
    is_new: bool  # finishing those begun frees their checkpoints
    wave: int  # the seed, so that an unfinished sweep covers every configuration


@dataclass
class Entry:
    request: Resources
    place: int
    checkpoint_step: int
    failed_on: list[str | None] = field(default_factory=list)  # the nodes, since its last checkpoint


class Queue:
    def __init__(self, agenda: Agenda, nodes: Mapping[str, Resources], packing: Packing) -> None:
        self.agenda, self.nodes = agenda, nodes
        self.claims = Claims(agenda.folder.path)
        self.active: dict[str, Job] = {}
        self.node_of: dict[str, str] = {}  # for the active trials that have started
        self.elsewhere: set[str] = set()  # due, but in another command's hands
        self._packing = packing
        self._entries: dict[str, Entry] = {}
        self._waiting: dict[Resources, list[tuple[Turn, int, str]]] = defaultdict(list)  # heaps
        self._paused: deque[tuple[float, str]] = deque()
        self._queued: set[str] = set()  # waiting or paused
        self._health = {on_gpu: Health() for on_gpu in (False, True)}
        self._spread: deque[tuple[str, float]] = deque()
        for place, (trial_id, spec) in enumerate(agenda.own.items()):
            if not (record := agenda.records[trial_id]).finished:
                request = packing.with_memory(packing.request(spec.config), record.memory_bytes)
                self._entries[trial_id] = Entry(request, place, record.checkpoint_step)
        self._offer(self._entries)

    @property
    def requests(self) -> set[Resources]:
        """The kinds of request among the trials that this command could start."""
        waiting = {request for request, heap in self._waiting.items() if heap}
        return waiting | {self._entries[trial_id].request for _, trial_id in self._paused}

    def read(self, ids: Iterable[str], still_held: Iterable[str] = ()) -> None:
        """Catches up with these trials' records. Any that another command has let go are tried for again."""
        ids = set(ids)
        changed = self.agenda.read(ids)
        self.elsewhere -= ids.difference(still_held)
        self._offer(changed | ids)

    def take(self) -> Job | None:
        while self._paused and self._paused[0][0] <= time.monotonic():
            self._queued.remove(rested := self._paused.popleft()[1])
            self._offer([rested])
        self._plan_gpus()
        while trial_id := self._next():
            if job := self._claim(trial_id):
                self.active[trial_id] = job
                return job
        return None

    def worked(self, trial_id: str) -> None:
        """An active trial has made progress, so its node is sound."""
        if trial_id in self.node_of:
            self._health[bool(self.active[trial_id].request.gpus)].worked(self.node_of[trial_id])

    def settle(self, trial_id: str, failure: Failure | None = None, paused: bool = False) -> None:
        """Takes back a trial that has left its worker. Without a failure, it costs no attempt."""
        job, entry = self.active[trial_id], self._entries[trial_id]
        if paused:
            self.agenda.amend(trial_id, paused_at=job.until)
        self.read([trial_id])
        if (saved := self.agenda.records[trial_id].checkpoint_step) > entry.checkpoint_step:
            self.worked(trial_id)
            entry.checkpoint_step, entry.failed_on = saved, []
        if failure and not self.agenda.outcome(trial_id):
            self._blame(job, failure)
        del self.active[trial_id]
        self.node_of.pop(trial_id, None)
        self.claims.release(trial_id)
        if paused:
            self._offer([trial_id])
        elif self.agenda.is_due(trial_id):
            self._pause(trial_id)

    def _blame(self, job: Job, failure: Failure) -> None:
        trial_id, entry = job.spec.id, self._entries[job.spec.id]
        entry.failed_on.append(node := self.node_of.get(trial_id))
        health, fitting = self._health[bool(job.request.gpus)], self._fitting(job.request)
        if node:
            health.failed(node, trial_id)
            if node in health.bad(fitting):
                for each in self._entries.values():
                    each.failed_on = [other for other in each.failed_on if other != node]
        memory = self.agenda.records[trial_id].memory_bytes
        if failure.gpu_was_full:
            entry.request = replace(entry.request, gpus=min(1, 2 * job.request.gpus))
        elif failure.cause == "memory":
            wanted = max(2 * entry.request.memory, 3 * failure.held_bytes // 2)
            entry.request = self._packing.with_memory(entry.request, wanted)
            memory = entry.request.memory
        allowed = 3 * ATTEMPTS if health.may_be_to_blame(entry.failed_on, fitting) else ATTEMPTS
        state = "failed" if len(entry.failed_on) >= allowed else "interrupted"
        self.agenda.amend(
            trial_id, state=state, error=failure.error, cause=failure.cause, memory_bytes=memory
        )
        if state == "failed":
            self._offer(self.agenda.give_up(trial_id))

    def _offer(self, ids: Iterable[str]) -> None:
        for trial_id in ids:
            taken = trial_id in self._queued or trial_id in self.active or trial_id in self.elsewhere
            if trial_id in self._entries and not taken and self.agenda.is_due(trial_id):
                entry = self._entries[trial_id]
                heapq.heappush(self._waiting[entry.request], (self._turn(trial_id), entry.place, trial_id))
                self._queued.add(trial_id)

    def _pause(self, trial_id: str) -> None:
        self._paused.append((time.monotonic() + PAUSE_SECONDS, trial_id))
        self._queued.add(trial_id)

    def _turn(self, trial_id: str) -> Turn:
        entry = self._entries[trial_id]
        rung, wave = self.agenda.stage(trial_id)
        return Turn(not entry.request.gpus, rung, not rung and not entry.checkpoint_step, wave)

    def _next(self) -> str | None:
        """The first waiting trial that fits. Later ones may pass one that doesn't, but can't starve it."""
        heads = sorted((heap[0], request) for request, heap in self._waiting.items() if heap)
        for (turn, _, trial_id), request in heads:
            bad = self._health[bool(request.gpus)].bad(self._fitting(request))
            if self._has_room(request, bad, self.active):
                heapq.heappop(self._waiting[request])
                self._queued.remove(trial_id)
                return trial_id
            if self._has_room(request, bad, [other for other in self.active if self._turn(other) <= turn]):
                break
        return None

    def _claim(self, trial_id: str) -> Job | None:
        request = self._entries[trial_id].request
        fitting = self._fitting(request)
        avoid = self._health[bool(request.gpus)].avoid(trial_id, fitting)
        if not self._has_room(request, avoid, self.active):
            self._pause(trial_id)
            return None
        self.elsewhere.add(trial_id)  # until it is claimed, so that an error leaves it to the next survey
        if not (claim := self.claims.claim(trial_id)):
            return None
        try:
            changed = self.agenda.read([trial_id])  # another command may have run it
        except OSError:
            self.claims.release(trial_id)
            raise
        self._offer(changed)
        self.elsewhere.remove(trial_id)
        if not self.agenda.is_due(trial_id):
            self.claims.release(trial_id)
            return None
        spec = self.agenda.specs[trial_id]
        job = Job(self.agenda.folder.path, spec, request, self.agenda.until(trial_id), claim, avoid=avoid)
        if request.gpus and self._spread:
            node, share = self._spread.popleft()
            if node in fitting and node not in avoid:
                return replace(job, request=replace(request, gpus=max(share, request.gpus)), node=node)
        return job

    def _plan_gpus(self) -> None:
        waiting = sum(len(heap) for request, heap in self._waiting.items() if request.gpus)
        if not waiting:
            self._spread.clear()
        elif not any(job.request.gpus for job in self.active.values()):
            self._spread = deque(spread_over_gpus(waiting, self.nodes, self._packing.trials_per_gpu))

    def _fitting(self, request: Resources) -> set[str]:
        return {node for node, room in self.nodes.items() if request.fits(room)}

    def _has_room(self, request: Resources, avoid: Iterable[str], beside: Iterable[str]) -> bool:
        nodes = self._fitting(request).difference(avoid)
        # A trial that has yet to start may land on any node.
        there = [i for i in beside if i not in self.node_of or self.node_of[i] in nodes]
        used = sum((self.active[trial_id].request for trial_id in there), request)
        return bool(nodes) and used.fits(sum((self.nodes[node] for node in nodes), Resources()))
