"""What runs on each node of a job, inside its container if it has one: the doctor, MPS and Ray.

Its standard input carries the token, which is thus in no command line or shared file. Closing that ends it.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from typing import IO

from streamrl.errors import BadInput
from streamrl.launch import mps, slurm
from streamrl.sweep.node import Node, deaf_to, ray_node
from streamrl.trial.provenance import LIBRARIES, versions

POLL_SECONDS = 0.5
READY = "streamrl-head "  # marks the head's announcement, since a container may print things of its own
UNFIT, HEAD_LOST = 78, 69  # exit statuses
UNSHARED = "--trials-per-gpu=1"


@dataclass(frozen=True)
class Head:
    """What the first node tells the batch process, once Ray has started."""

    address: str
    dashboard: str
    temp: str
    job_output: str  # with {} for a submission's id
    python: str
    variables: dict[str, str]  # that a client needs
    libraries: dict[str, str]


def say(message: str) -> None:
    print(f"[{time.strftime('%F %T')}] streamrl: {message}", file=sys.stderr, flush=True)


def spawn(
    command: Sequence[str],
    stdin: int | None = subprocess.DEVNULL,
    stdout: int | IO[bytes] | None = None,
    stderr: int | IO[bytes] | None = None,
    env: dict[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    with deaf_to([signal.SIGTERM]):
        return subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, env=env)


def node_command(doctor_arguments: Sequence[str]) -> list[str]:
    words = ["-P", "-m", "streamrl.launch", "node", *doctor_arguments]
    if container := os.environ.get("STREAMRL_CONTAINER"):
        return ["bash", "-c", f'exec {container} "$@"', "container", *words]
    return [sys.executable, *words]


def serve(doctor_arguments: Sequence[str]) -> int:
    with ExitStack() as stack:
        if not _passes_doctor(doctor_arguments, stack):
            return UNFIT
        invitation = json.loads(sys.stdin.readline() or "null")
        if not invitation:
            return 0
        head = invitation["head"]
        reached_head = head and _answers(head)
        node, announced = stack.enter_context(ray_node(**invitation)), bool(head)
        while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            if node.process.poll() is not None:
                say(f"Ray ended on {socket.gethostname()}:\n{node.last_words()}")
                return HEAD_LOST if reached_head and not _answers(head) else 1
            if not announced and (address := node.address()) and _answers(node.job_agent):
                announced = True
                print(f"\n{READY}{json.dumps(asdict(_described(node, address)))}", flush=True)
    return 0


def serve_as_worker(doctor_arguments: Sequence[str]) -> int:
    """Stays outside the container, where Slurm's commands are."""
    status = spawn(node_command(doctor_arguments), stdin=None).wait()
    if status == HEAD_LOST:  # under --no-kill, the job would hold its other nodes, idle, until its limit
        job_id = os.environ["SLURM_JOB_ID"]
        try:
            slurm.requeue(job_id)
        except BadInput:
            slurm.call("scancel", "--state=RUNNING", job_id)
    return status


def _passes_doctor(arguments: Sequence[str], stack: ExitStack) -> bool:
    """Leaves MPS running on `stack`, if the GPUs may be shared and work under it."""

    def passes() -> bool:  # in a process of its own, which gives the GPU's memory back
        command = [sys.executable, "-P", "-m", "streamrl", "doctor", *arguments]
        return spawn(command, stdout=sys.stderr.buffer).wait() == 0

    if slurm.gpus_on_node() and UNSHARED not in arguments and mps.can_start():
        with ExitStack() as attempt:
            attempt.enter_context(mps.daemon())
            if passes():
                stack.push(attempt.pop_all())
                return True
        say("checking again, without MPS")
    return passes()


def _described(node: Node, address: str) -> Head:
    wanted = ("RAY_", "NO_PROXY")
    variables = {name: value for name, value in node.environment.items() if name.upper().startswith(wanted)}
    libraries = {name: found for name, found in versions().items() if name in LIBRARIES}
    output = str(node.job_output("{}"))
    return Head(address, node.dashboard, str(node.temp), output, sys.executable, variables, libraries)


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with suppress(OSError), socket.create_connection((host, int(port)), timeout=30):
        return True
    return False
