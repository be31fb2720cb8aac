"""Slurm's commands, and the note in a run folder that says which job runs it."""

import math
import os
import re
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from streamrl.errors import BadInput
from streamrl.records.files import read_json, write_json

_OF_A_JOB = re.compile(r"SLURM_(?!CONF|CLUSTERS|JWT)")


def call(*command: str, **options: Any) -> str:
    """What a Slurm command prints."""
    if shutil.which(command[0]) is None:
        raise BadInput(f"there is no {command[0]} here. Run this on a login node of a Slurm cluster.")
    done = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape", **options)
    if done.returncode:
        raise BadInput(f"Slurm refused: {done.stderr.strip()}")
    return done.stdout.strip()


def sbatch(script: str, *options: str) -> str:
    """Submits as from a login node. An interactive job would otherwise pass on its memory and GPUs."""
    environment = {name: value for name, value in os.environ.items() if not _OF_A_JOB.match(name)}
    return call("sbatch", *options, input=script, env=environment)


def requeue(job_id: str) -> None:
    call("scontrol", "requeue", "Incomplete", job_id)  # never a job that has been cancelled


def seconds_left() -> float:
    """Until this job's time limit."""
    left = call("squeue", "--noheader", f"--jobs={os.environ['SLURM_JOB_ID']}", "--format=%L")
    parts = reversed(re.findall(r"\d+", left))  # of [days-][hours:]minutes:seconds
    seconds = sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86_400), strict=False))
    return math.inf if left == "UNLIMITED" else seconds


def node_addresses() -> dict[str, str]:
    """The host name or address of each node of this job, by Slurm's name for it."""
    nodes = f"--nodes={os.environ['SLURM_JOB_NODELIST']}"
    rows = call("sinfo", "--all", "--noheader", "--Node", nodes, "--format=%N %o").splitlines()
    return dict(row.split() for row in rows)


def jobs_named(name: str) -> list[str]:
    """This user's jobs of that name that have not ended."""
    return call("squeue", "--noheader", f"--user={os.getuid()}", f"--name={name}", "--format=%i").split()


def log_path(folder: Path, job_id: str) -> Path:
    return folder / "slurm" / f"{job_id}.log"


def note_job(folder: Path, job_id: str, state: str, **details: Any) -> None:
    updated = datetime.now(UTC).isoformat(timespec="seconds")
    write_json(
        folder / "slurm" / "job.json", {"job_id": job_id, "state": state, **details, "updated": updated}
    )


def describe(folder: Path) -> dict[str, Any] | None:
    """The folder's latest job. It leaves no word while it is in the queue, so Slurm is asked too."""
    job = read_json(folder / "slurm" / "job.json")
    if job and job.get("state") not in ("complete", "failed") and shutil.which("squeue"):
        command = ["squeue", "--noheader", "--states=all", f"--jobs={job['job_id']}", "--format=%T"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=1)
        except subprocess.TimeoutExpired:
            return job
        if done.stdout.strip() or "Invalid job id" in done.stderr:
            job["state"] = done.stdout.strip().lower() or "ended"
    return job
