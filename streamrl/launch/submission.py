"""Handing a sweep to Slurm."""

import secrets
import shutil
import time

from streamrl.errors import BadInput
from streamrl.launch import slurm
from streamrl.launch.profile import Profile
from streamrl.launch.script import batch_options, batch_script, job_name
from streamrl.launch.snapshot import Request, take
from streamrl.spaces import Space, TrialSpec


def submit(profile: Profile, request: Request, space: Space, specs: list[TrialSpec]) -> tuple[str, list[str]]:
    """The new job's id, and those of the jobs on the same folder that it waits for."""
    earlier = slurm.jobs_named(job_name(request.out))
    snapshot = request.out / "slurm" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    script = batch_script(profile, request, snapshot)
    # Given again on the command line, or a site's SBATCH_ variables would win.
    options = batch_options(profile, request.out, snapshot)
    try:
        slurm.sbatch(script, *options, "--test-only")  # so that a refusal leaves the folder as it was
    except BadInput as error:
        raise BadInput(
            f"{error}\nSet what your site needs in a profile; --dry-run shows what was asked."
        ) from None
    try:
        take(request, space, specs, snapshot)
        (snapshot / "job.sbatch").write_text(script, errors="surrogateescape")
    except OSError as error:
        shutil.rmtree(snapshot, ignore_errors=True)
        raise BadInput(f"can't write to {request.out}: {error}") from None
    job_id = slurm.sbatch(script, *options, "--parsable").splitlines()[-1].partition(";")[0]
    if not earlier:
        slurm.note_job(request.out, job_id, "pending", log=str(slurm.log_path(request.out, job_id)))
    return job_id, earlier
