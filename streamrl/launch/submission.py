"""Handing a sweep to Slurm."""

import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from streamrl.errors import BadInput
from streamrl.launch import slurm
from streamrl.launch.profile import Profile
from streamrl.launch.script import batch_options, batch_script, job_name
from streamrl.launch.snapshot import Snapshot, unpacked
from streamrl.spaces import Space, TrialSpec
from streamrl.sweep.request import Request


def submit(
    profile: Profile, request: Request, space: Space, specs: list[TrialSpec], count: int
) -> Iterator[slurm.Job]:
    """Gives each job as Slurm accepts it."""
    out = request.out
    path = out / "slurm" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    script, *options = _sbatch_input(profile, request, path)
    try:
        slurm.sbatch(script, *options, "--test-only")  # so that a refusal leaves the folder as it was
    except BadInput as error:
        raise BadInput(
            f"{error}\nSet what your site needs in a profile; --dry-run shows what was asked."
        ) from None
    without_gpus = _sbatch_input(profile.without_gpus(), request, path) if profile.has_gpus else []
    try:
        digest = Snapshot.take(path, request, space, specs, without_gpus).digest
        (path / "job.sbatch").write_text(script, errors="surrogateescape")
    except OSError as error:
        shutil.rmtree(path, ignore_errors=True)
        raise BadInput(f"can't write to {out}: {error}") from None
    for job in slurm.jobs(out):
        if not job.live:  # one that was killed outright had no time for this
            shutil.rmtree(unpacked(out, job.id), ignore_errors=True)
    for number in range(1, count + 1):
        name = job_name(profile, out, number)
        job_id = slurm.submit(script, *options, f"--job-name={name}")
        log = str(slurm.log_path(out, job_id))
        job = slurm.Job(job_id, name=name, gpus=profile.has_gpus, snapshot=path.name, space=digest, log=log)
        saved = slurm.saved_job(out, job_id)
        if not saved or saved.snapshot != path.name:  # it may have started already
            job.save(out)
        yield job


def _sbatch_input(profile: Profile, request: Request, snapshot: Path) -> list[str]:
    """The script, and its options again, since a site's SBATCH_ variables would win over those in it."""
    return [batch_script(profile, request, snapshot), *batch_options(profile, request.out, snapshot)]
