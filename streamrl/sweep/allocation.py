"""The cores and memory that this process may really use. Ray by itself would take the whole machine's."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

OBJECT_STORE_BYTES = 80 << 20  # Ray's least; only small results pass through it
# For Ray's own processes. A cluster's head also runs the dashboard, the driver and W&B's mirror.
HEAD_BYTES, WORKER_BYTES = 3 << 30, 1 << 30

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += _slurm("SLURM_CPUS_ON_NODE")
    quotas = [text.split() for text in _cgroup("cpu.max")]
    quotas += map(list, zip(_cgroup("cpu.cfs_quota_us"), _cgroup("cpu.cfs_period_us"), strict=True))
    limits += [int(quota) // int(period) for quota, period in quotas if quota.isdigit()]
    return max(1, min(limits))


def usable_memory() -> int:
    """In bytes."""
    limits = [psutil.virtual_memory().total]
    limits += [megabytes << 20 for megabytes in _slurm("SLURM_MEM_PER_NODE")]
    limits += [(megabytes << 20) * usable_cores() for megabytes in _slurm("SLURM_MEM_PER_CPU")]
    limits += [
        int(text) for text in (*_cgroup("memory.max"), *_cgroup("memory.limit_in_bytes")) if text.isdigit()
    ]
    return min(limits)


def _slurm(variable: str) -> list[int]:
    value = int(os.environ.get(variable, 0))  # 0 means the whole node
    return [value] if value else []


def _cgroup(name: str) -> Iterator[str]:
    """The file `name` of this process's control groups, version 1 or 2, and of their parents."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            if (path := _CGROUPS / controllers / folder / name).exists():
                yield path.read_text().strip()
