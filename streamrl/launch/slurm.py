"""Slurm's commands, and the notes in a run folder that say which jobs serve it."""

import math
import os
import re
import shutil
import subprocess
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from pathlib import Path

from streamrl.errors import BadInput
from streamrl.records.files import read_json, write_json

_OF_A_JOB = re.compile(r"SLURM_(?!CONF|CLUSTERS|JWT)|STREAMRL_(SNAPSHOT|CONTAINER)")
_FINAL = ("complete", "failed")
_LIVE = ("pending", "configuring", "running", "suspended", "completing", "requeued")


class Refused(BadInput):
    """A Slurm command failed."""


def cpus_on_node() -> int:
    """0 outside a job."""
    return int(os.environ.get("SLURM_CPUS_ON_NODE", 0))


def gpus_on_node() -> int:
    return int(os.environ.get("SLURM_GPUS_ON_NODE", 0))


def call(*command: str, script: str | None = None, env: dict[str, str] | None = None) -> str:
    """What a Slurm command prints."""
    if shutil.which(command[0]) is None:
        raise BadInput(f"there is no {command[0]} here. Run this on a login node of a Slurm cluster.")
    done = subprocess.run(command, input=script, env=env, capture_output=True, errors="surrogateescape")
    if done.returncode:
        raise Refused(f"Slurm refused: {done.stderr.strip()}")
    return done.stdout.strip()


def sbatch(script: str, *options: str) -> str:
    """Submits as from a login node. An interactive job would otherwise pass on its memory and GPUs."""
    environment = {name: value for name, value in os.environ.items() if not _OF_A_JOB.match(name)}
    return call("sbatch", *options, script=script, env=environment)


def submit(script: str, *options: str) -> str:
    """The new job's id."""
    return sbatch(script, *options, "--parsable").splitlines()[-1].partition(";")[0]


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


def kill_wait_seconds() -> float:
    """How long a job has between TERM and KILL."""
    found = re.search(r"^KillWait *= *(\d+)", call("scontrol", "show", "config"), re.MULTILINE)
    return int(found[1]) if found else 30


def log_path(folder: Path, job_id: str) -> Path:
    return folder / "slurm" / f"{job_id}.log"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Job:
    """A job that serves a run folder, as kept in slurm/JOB_ID.json."""

    id: str
    state: str = "pending"
    reason: str = ""  # why it waits in Slurm's queue
    message: str = ""  # its own last word
    name: str = ""
    gpus: bool = False
    snapshot: str = ""  # the name of its folder in slurm/
    space: str = ""  # a digest of its trials' ids
    allocation: int = 0
    idle_allocations: int = 0
    nodes: str = ""
    log: str = ""
    submitted: str = field(default_factory=_now)
    updated: str = ""

    @property
    def live(self) -> bool:
        """Whether it runs, or will."""
        return self.state in _LIVE

    def save(self, folder: Path) -> None:
        write_json(folder / "slurm" / f"{self.id}.json", asdict(self) | {"updated": _now()})


def saved_job(folder: Path, job_id: str) -> Job | None:
    return _read_job(folder / "slurm" / f"{job_id}.json")


def _read_job(path: Path) -> Job | None:
    stored = read_json(path) or {}
    stored.setdefault("id", stored.get("job_id"))  # as in the job.json of version 0.1
    known = {entry.name for entry in fields(Job)}
    return Job(**{key: stored[key] for key in stored.keys() & known}) if stored["id"] else None


def saved_jobs(folder: Path) -> list[Job]:
    """The folder's jobs as they last left word, oldest first."""
    saved = filter(None, map(_read_job, (folder / "slurm").glob("*.json")))
    return sorted(saved, key=lambda job: (len(job.id), job.id))


def jobs(folder: Path) -> list[Job]:
    """The folder's jobs, oldest first. One in the queue leaves no word, so Slurm is asked too."""
    found = saved_jobs(folder)
    queue = _queue([job.id for job in found if job.state not in _FINAL])
    for index, job in enumerate(found):
        if queue is not None and job.state not in _FINAL:
            state, reason, name = queue.get(job.id, ("ended", "", job.name))
            if job.name not in ("", name):  # Slurm has given its id to another
                state = "ended"
            found[index] = replace(job, state=state.lower(), reason=reason if state == "PENDING" else "")
    return found


def _queue(ids: list[str]) -> dict[str, tuple[str, ...]] | None:
    """The state, reason and name of each job that Slurm knows. None if it doesn't answer."""
    if not ids or not shutil.which("squeue"):
        return None
    command = ["squeue", "--noheader", "--states=all", f"--jobs={','.join(ids)}", "--format=%i|%T|%r|%j"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=3)
    except subprocess.TimeoutExpired:
        return None
    if done.returncode and "Invalid job id" not in done.stderr:
        return None
    rows = (line.split("|", 3) for line in done.stdout.splitlines())
    return {row[0]: tuple(row[1:]) for row in rows if len(row) == 4}


def describe(folder: Path) -> dict[str, str | int] | None:
    """The job that best stands for all: one that runs, else one that waits, else the last to leave word."""
    ranked = sorted(jobs(folder), key=lambda job: (job.state == "running", job.live, job.updated))
    if not ranked:
        return None
    job = ranked[-1]
    details = {
        key: value for key in ("allocation", "nodes", "log", "updated") if (value := getattr(job, key))
    }
    return {"job_id": job.id, "state": job.state} | details
