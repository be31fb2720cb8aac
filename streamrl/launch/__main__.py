"""What the scripts in slurm/ run."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

from streamrl.errors import BadInput
from streamrl.launch import node, standing
from streamrl.launch.cluster import Signals
from streamrl.launch.job import Allocation
from streamrl.launch.snapshot import Snapshot
from streamrl.sweep.request import Request


def print_snapshot(words: list[str]) -> int:
    """For a job that `sbatch` was given directly: its first allocation takes the snapshot."""
    request = Request.parse(words)
    path = request.out / "slurm" / f"job-{os.environ['SLURM_JOB_ID']}"
    if not (int(os.environ.get("SLURM_RESTART_COUNT", "0")) and Snapshot.read(path)):
        with redirect_stdout(sys.stderr):  # users' code may print when it is loaded
            Snapshot.take(path, request, *request.check())
    print(path)
    return 0


def run_allocation(snapshot: str) -> int:
    allocation = Allocation(Path(snapshot))
    try:
        return allocation.run()
    finally:
        allocation.tidy()


def main(role: str, *words: str) -> int:
    roles = {
        "snapshot": lambda: print_snapshot(list(words)),
        "sweep": lambda: run_allocation(*words),
        "cluster": standing.serve,
        "worker": lambda: node.serve_as_worker(words),
        "node": lambda: node.serve(words),
    }
    if role in ("worker", "node"):
        Signals()  # the batch process decides when to stop, once the trials have saved
    try:
        if "SLURM_JOB_ID" not in os.environ:
            raise BadInput("this script runs in a Slurm job: give it to sbatch")
        return roles[role]()
    except (BadInput, OSError) as error:
        print(f"streamrl: {error}", file=sys.stderr)
        return 2


sys.exit(main(*sys.argv[1:]))
