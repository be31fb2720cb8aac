"""What the scripts in slurm/ run."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

from streamrl.errors import BadInput
from streamrl.launch import cluster, job, snapshot, standing


def print_snapshot(words: list[str]) -> int:
    """For a job that `sbatch` was given directly: its first allocation takes the snapshot."""
    request = snapshot.Request.parse(words)
    path = request.out / "slurm" / f"job-{os.environ['SLURM_JOB_ID']}"
    if not (int(os.environ.get("SLURM_RESTART_COUNT", "0")) and snapshot.request_in(path)):
        with redirect_stdout(sys.stderr):  # users' code may print when it is loaded
            snapshot.take(request, *request.check(), path)
    print(path)
    return 0


def main(role: str, *words: str) -> int:
    roles = {
        "snapshot": lambda: print_snapshot(list(words)),
        "sweep": lambda: job.run_allocation(Path.cwd()),
        "cluster": standing.serve,
        "worker": lambda: cluster.serve_as_worker(words),
    }
    try:
        if "SLURM_JOB_ID" not in os.environ:
            raise BadInput("this script runs in a Slurm job: give it to sbatch")
        return roles[role]()
    except BadInput as error:
        print(f"streamrl: {error}", file=sys.stderr)
        return 2


sys.exit(main(*sys.argv[1:]))
