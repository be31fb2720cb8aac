"""Slurm's commands, and the note in a run folder that says which job runs it."""

import os
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from streamrl.errors import BadInput
from streamrl.records.files import read_json, write_json


def call(*command: str, stdin: str | None = None) -> str:
    """What a Slurm command prints."""
    if shutil.which(command[0]) is None:
        raise BadInput(f"there is no {command[0]} here. Run this on a login node of a Slurm cluster.")
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="surrogateescape")
    if done.returncode:
        raise BadInput(f"Slurm refused: {done.stderr.strip()}")
    return done.stdout.strip()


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
    """The folder's latest job. One that was cancelled in the queue left no word, so Slurm is asked too."""
    job = read_json(folder / "slurm" / "job.json")
    if job and job.get("state") in ("pending", "running", "requeued") and shutil.which("squeue"):
        command = ["squeue", "--noheader", "--states=all", f"--jobs={job['job_id']}", "--format=%T"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=1)
        except subprocess.TimeoutExpired:
            return job
        if done.stdout.strip() or "Invalid job id" in done.stderr:
            job["state"] = done.stdout.strip().lower() or "ended"
    return job
