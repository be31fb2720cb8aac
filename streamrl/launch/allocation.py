"""What Slurm gave this job on this node, and the part of it that Ray itself needs."""

import os

GIB = 2**30
OBJECT_STORE_BYTES = GIB // 4  # only small results pass through it
# For Ray's own processes and the object store. The head also runs the dashboard, the driver and W&B's mirror.
HEAD_BYTES, WORKER_BYTES = 3 * GIB, GIB


def slurm_cpus() -> int:
    """0 outside a job."""
    return int(os.environ.get("SLURM_CPUS_ON_NODE", 0))


def slurm_gpus() -> int:
    return int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
