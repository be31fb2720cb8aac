"""A Ray cluster on all nodes of this Slurm job. The batch process starts the head, and `srun` the rest."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from threading import Thread

import psutil

from streamrl.launch import slurm
from streamrl.launch.node import POLL_SECONDS, READY, UNFIT, Head, node_command, say, spawn
from streamrl.sweep.node import START_SECONDS
from streamrl.trial.signals import STOP_SIGNALS

type Process = subprocess.Popen[bytes]

# From Slurm 23.11 these win over --whole, and a step would get only part of an exclusive node.
_PER_TASK = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK")


class NotStarted(Exception):
    """The cluster didn't come up."""


class Unfit(NotStarted):
    """A node failed the doctor's checks."""


class Signals:
    """Slurm sends USR1 ahead of the time limit, and TERM when it cancels, preempts or requeues the job."""

    def __init__(self) -> None:
        self.received: set[int] = set()
        self.in_grace_time = False
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, frame: self.received.add(number))

    @property
    def stopping(self) -> bool:
        return bool(self.received) or self.in_grace_time

    @property
    def ended_by_slurm(self) -> bool:
        return bool(self.received - {signal.SIGUSR1})


class Cluster:
    head: Head

    def __init__(self, signals: Signals, doctor_arguments: Sequence[str]) -> None:
        self.token = secrets.token_hex(32)
        self.warned: set[psutil.Process] = set()
        self._signals, self._here = signals, os.environ["SLURMD_NODENAME"]
        addresses = slurm.node_addresses()
        self._peers = [addresses.pop(self._here), *addresses.values()]
        # A site with a grace time tells only a job's steps that it is preempted, so one step just listens.
        self._listener = _srun(self._here, ["--overlap", "cat"], DEVNULL)
        # A step for each node, so that losing one leaves the others.
        worker = ["--whole", sys.executable, "-P", "-m", "streamrl.launch", "worker", *doctor_arguments]
        self._nodes = {name: _srun(name, worker) for name in addresses}
        self._nodes[self._here] = spawn(node_command(doctor_arguments), stdin=PIPE, stdout=PIPE)

    def start(self) -> None:
        Thread(target=self._hear_head, args=[self._nodes[self._here]], daemon=True).start()
        self._invite(self._here, None)
        self._await("Ray's head", lambda: hasattr(self, "head"))
        if not Path(self.head.temp).is_dir():
            raise Unfit(f"the container keeps {Path(self.head.temp).parent} to itself. Bind it to the node's")
        for name in self._nodes.keys() - {self._here}:
            self._invite(name, self.head.address)
        self._await("every node", lambda: self._live_nodes() == len(self._peers))
        say(f"Ray is up on {len(self._peers)} node(s), with its dashboard at {self.head.dashboard}")

    def close(self) -> None:
        processes = [*self._nodes.values(), self._listener]
        for process in processes:
            assert process.stdin
            with suppress(BrokenPipeError):
                process.stdin.close()
        deadline = time.monotonic() + 20
        for process in processes:
            with suppress(subprocess.TimeoutExpired):  # Slurm ends it with the job
                process.wait(max(deadline - time.monotonic(), 0))

    def alive(self) -> bool:
        """Whether the head still runs. A lost worker is only reported: its trials move to the other nodes."""
        self._signals.in_grace_time = self._listener.poll() == 128 + signal.SIGTERM
        for name in [name for name, process in self._nodes.items() if process.poll() is not None]:
            del self._nodes[name]
            say(f"lost {name}")
        return self._here in self._nodes

    def job_result(self, submission_id: str) -> tuple[str, int | None]:
        """The status of one of Ray's jobs, which is empty if Ray gives none, and its exit status."""
        job = json.loads(self._get(f"/api/jobs/{submission_id}"))
        return (job["status"], job["driver_exit_code"]) if job else ("", None)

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

    def _hear_head(self, process: Process) -> None:
        assert process.stdout
        for line in process.stdout:
            if line.startswith(READY.encode()):
                self.head = Head(**json.loads(line[len(READY) :]))

    def _invite(self, name: str, head: str | None) -> None:
        pipe = self._nodes[name].stdin
        assert pipe
        invitation = json.dumps({"token": self.token, "peers": self._peers, "head": head})
        with suppress(BrokenPipeError):
            os.write(pipe.fileno(), invitation.encode() + b"\n")

    def _await(self, what: str, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            for name, process in self._nodes.items():
                if process.poll() == UNFIT:
                    raise Unfit(f"{name} failed a check; its fix is in the job's log")
                if process.returncode in (126, 127):  # the shell's, for a command that it can't run
                    raise Unfit(f"{name} can't run Python or the container; see the job's log")
                if process.returncode is not None:
                    raise NotStarted(f"Ray didn't start on {name}")
            if self._signals.received or time.monotonic() > deadline:
                raise NotStarted(f"gave up waiting for {what}")
            time.sleep(POLL_SECONDS)

    def _live_nodes(self) -> int:
        answer = json.loads(self._get("/api/v0/nodes?limit=10000"))
        return sum(node["state"] == "ALIVE" for node in answer["data"]["result"]["result"]) if answer else 0

    def _get(self, path: str) -> bytes:
        """The dashboard's answer, in JSON."""
        request = urllib.request.Request(self.head.dashboard + path)
        request.add_header("Authorization", f"Bearer {self.token}")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(request, timeout=30) as response:
            return response.read()
        return b"null"


@contextmanager
def ray_cluster(signals: Signals, doctor_arguments: Sequence[str] = ()) -> Iterator[Cluster]:
    """Checks every node, starts Ray on it, and waits until all have joined."""
    cluster = Cluster(signals, doctor_arguments)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.close()


def _srun(node: str, words: Sequence[str], output: int | None = None) -> Process:
    options = ["--nodes=1", "--ntasks=1", f"--nodelist={node}", "--cpu-bind=none", "--mpi=none"]
    environment = {name: value for name, value in os.environ.items() if name not in _PER_TASK}
    return spawn(["srun", *options, "--export=ALL", "--quiet", *words], PIPE, output, output, environment)


def _is_sweep(process: psutil.Process) -> bool:
    """`python -m streamrl sweep` or `python .../streamrl sweep`."""
    with suppress(psutil.Error):
        words = [word.rpartition("/")[2] for word in process.cmdline()[1:5] if not word.startswith("-")]
        return words[:2] == ["streamrl", "sweep"]
    return False
