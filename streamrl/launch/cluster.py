"""A Ray cluster on all nodes of this Slurm job. The batch process is the head, and `srun` starts the rest."""

import json
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from streamrl.errors import BadInput
from streamrl.launch import slurm
from streamrl.launch.node import START_SECONDS, Node, passes_doctor, ray_node, spawn
from streamrl.trial.signals import STOP_SIGNALS

POLL_SECONDS = 0.5
_UNFIT = 78  # a worker's exit status when the doctor refuses its node


class NotStarted(Exception):
    """The cluster didn't come up."""


class Unfit(NotStarted):
    """A node failed the doctor's checks."""

    def __init__(self, node: str) -> None:
        super().__init__(f"{node} failed a check; its fix is above")


class Signals:
    """Slurm sends USR1 ahead of the time limit, and TERM when it cancels, preempts or requeues the job."""

    def __init__(self) -> None:
        self.received: set[int] = set()
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, frame: self.received.add(number))

    @property
    def ended_by_slurm(self) -> bool:
        return bool(self.received - {signal.SIGUSR1})


def say(message: str) -> None:
    print(f"[{time.strftime('%F %T')}] streamrl: {message}", flush=True)


@dataclass
class Cluster:
    head: Node
    token: str = field(repr=False)
    workers: dict[str, subprocess.Popen]
    warned: set[psutil.Process] = field(default_factory=set)

    def get(self, path: str) -> Any:
        """The dashboard's answer, or None if it has none."""
        request = urllib.request.Request(self.head.dashboard + path)
        request.add_header("Authorization", f"Bearer {self.token}")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError, ValueError), direct.open(request, timeout=30) as response:
            return json.load(response)

    def live_nodes(self) -> int:
        answer = self.get("/api/v0/nodes?limit=10000")
        return sum(node["state"] == "ALIVE" for node in answer["data"]["result"]["result"]) if answer else 0

    def alive(self) -> bool:
        """Whether the head still runs. A lost worker is only reported: its trials move to the other nodes."""
        for name in [name for name, step in self.workers.items() if step.poll() is not None]:
            del self.workers[name]
            say(f"lost {name}")
        return self.head.process.poll() is None

    def sweeps(self) -> set[psutil.Process]:
        """The sweeps' drivers, which Ray runs on the head."""
        return set(filter(_is_sweep, psutil.Process().children(recursive=True)))

    def warn_sweeps(self) -> None:
        """Tells each sweep, once, to checkpoint its trials and stop."""
        for process in self.sweeps() - self.warned:
            say("checkpointing every trial")
            self.warned.add(process)
            with suppress(psutil.Error):
                process.send_signal(signal.SIGUSR1)


def _is_sweep(process: psutil.Process) -> bool:
    """`python -m streamrl sweep` or `python .../streamrl sweep`."""
    with suppress(psutil.Error):
        words = [word.rpartition("/")[2] for word in process.cmdline()[1:5] if not word.startswith("-")]
        return words[:2] == ["streamrl", "sweep"]
    return False


@contextmanager
def ray_cluster(signals: Signals, doctor_arguments: Sequence[str] = ()) -> Iterator[Cluster]:
    """Checks every node, starts Ray on it, and waits until all have joined."""
    addresses = slurm.node_addresses()
    here = os.environ["SLURMD_NODENAME"]
    peers = [addresses.pop(here), *addresses.values()]
    # A step for each node, so that losing one leaves the others. Its standard input carries the token,
    # which is thus in no command line or shared file, and closing that input ends it.
    workers = {name: _start_worker(name, doctor_arguments) for name in addresses}
    token = secrets.token_hex(32)
    try:
        if not passes_doctor(doctor_arguments):
            raise Unfit(here)
        with ray_node(token, peers) as head:
            try:
                cluster = Cluster(head, token, workers)
                _await(cluster, signals, "Ray's head", head.address)
                invitation = json.dumps({"token": token, "peers": peers, "head": head.address()})
                for step in workers.values():
                    with suppress(BrokenPipeError):
                        os.write(step.stdin.fileno(), invitation.encode() + b"\n")  # type: ignore[union-attr]
                _await(cluster, signals, "every node", lambda: cluster.live_nodes() == len(peers))
                say(f"Ray is up on {len(peers)} node(s), with its dashboard at {head.dashboard}")
                yield cluster
            finally:
                _dismiss(workers)  # before the head's clean-up kills their srun
    finally:
        _dismiss(workers)


def _start_worker(name: str, doctor_arguments: Sequence[str]) -> subprocess.Popen:
    srun = ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={name}", "--whole", "--cpu-bind=none"]
    worker = [sys.executable, "-P", "-m", "streamrl.launch", "worker", *doctor_arguments]
    return spawn([*srun, "--mpi=none", "--export=ALL", "--quiet", *worker], stdin=subprocess.PIPE)


def _await(cluster: Cluster, signals: Signals, what: str, ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not ready():
        for name, step in cluster.workers.items():
            if step.poll() is not None:
                raise Unfit(name) if step.returncode == _UNFIT else NotStarted(f"Ray didn't start on {name}")
        if cluster.head.process.poll() is not None:
            raise NotStarted(f"Ray's head didn't start:\n{cluster.head.last_words()}")
        if signals.received or time.monotonic() > deadline:
            raise NotStarted(f"gave up waiting for {what}")
        time.sleep(POLL_SECONDS)


def _dismiss(workers: dict[str, subprocess.Popen]) -> None:
    for step in workers.values():
        step.stdin.close()  # type: ignore[union-attr]
    deadline = time.monotonic() + 20
    while workers:
        with suppress(subprocess.TimeoutExpired):  # Slurm ends it with the job
            workers.popitem()[1].wait(max(deadline - time.monotonic(), 0))


def serve_as_worker(doctor_arguments: Sequence[str]) -> int:
    Signals()  # the head decides when to stop, once the trials have saved
    if not passes_doctor(doctor_arguments):
        return _UNFIT
    invitation = json.loads(sys.stdin.readline() or "null")
    if not invitation:
        return 0
    reached_head = _answers(invitation["head"])
    with ray_node(**invitation) as node:
        while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            if node.process.poll() is not None:
                if reached_head and not _answers(invitation["head"]):
                    _give_up_allocation()
                say(f"Ray ended on {os.environ['SLURMD_NODENAME']}:\n{node.last_words()}")
                return 1
    return 0


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with suppress(OSError), socket.create_connection((host, int(port)), timeout=30):
        return True
    return False


def _give_up_allocation() -> None:
    """Under --no-kill, a job that has lost its first node would hold the others, idle, until its limit."""
    job_id = os.environ["SLURM_JOB_ID"]
    try:
        slurm.requeue(job_id)
    except BadInput:
        slurm.call("scancel", "--state=RUNNING", job_id)
