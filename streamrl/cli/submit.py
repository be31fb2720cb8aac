"""`streamrl submit`"""

import argparse
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from streamrl.errors import BadInput
from streamrl.paths import absolute
from streamrl.sweep.request import Request

if TYPE_CHECKING:
    from streamrl.launch.profile import Profile
    from streamrl.spaces import TrialSpec

_PROFILE_OPTIONS = {
    "partition": "NAME",
    "account": "NAME",
    "nodes": "N",
    "time": "HH:MM:SS",
    "wandb": "PROJECT",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("space", metavar="SPACE", help="a YAML file, or the name of a shipped space")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="changes to the space")
    parser.add_argument("--profile", required=True, help="v100, cpu, or a YAML file of your own")
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="a folder that all nodes share"
    )
    parser.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="independent jobs of that profile (1)"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the batch script, and do nothing else")
    for key, metavar in _PROFILE_OPTIONS.items():
        parser.add_argument(f"--{key}", metavar=metavar, help=f"in place of the profile's `{key}`")


def run(args: argparse.Namespace) -> int:
    from streamrl.launch import slurm
    from streamrl.launch.profile import load_profile
    from streamrl.launch.script import batch_script
    from streamrl.launch.submission import submit
    from streamrl.records import RunFolder
    from streamrl.sweep.agenda import left_to_run

    if not 1 <= args.jobs <= 1000:
        raise BadInput(f"--jobs must be from 1 to 1000, not {args.jobs}")
    profile = load_profile(
        args.profile, {key: vars(args)[key] for key in _PROFILE_OPTIONS if vars(args)[key]}
    )
    out = absolute(args.out)
    shares = (profile.trials_per_gpu, profile.cores_per_gpu_trial)
    request = Request(args.space, args.overrides, out, profile.wandb, *shares)
    with redirect_stdout(sys.stderr):  # users' code may print when it is loaded
        space, specs = request.check()
    suited = {spec.id for spec in _suited(profile, specs)}
    if args.dry_run:
        print(batch_script(profile, request), end="")
        return 0
    left = sum(spec.id in suited for spec in left_to_run(RunFolder.preview(out), specs, space.halving))
    if not left:
        print(f"All {len(suited):,} trials have finished, so nothing was submitted.")
        return 0
    if args.jobs > left:
        print(f"streamrl: submitting {left:,} of {args.jobs} jobs, one for each trial left.", file=sys.stderr)
    live = [job for job in slurm.jobs(out) if job.live]
    for job in submit(profile, request, space, specs, min(args.jobs, left)):
        print(f"Submitted job {job.id}, with {left:,} of {len(specs):,} trials to run.", flush=True)
        if earlier := [other.id for other in live if other.name == job.name]:
            print(f"It waits for job {', '.join(earlier)}, which runs the same folder.")
        live.append(job)
    print(f"  progress  streamrl status {shlex.quote(str(args.out))}")
    print(f"  log       {slurm.log_path(out, live[-1].id if args.jobs == 1 else 'JOB_ID')}")
    print(f"  stop      scancel {' '.join(job.id for job in live)}")
    return 0


def _suited(profile: Profile, specs: list[TrialSpec]) -> list[TrialSpec]:
    """The trials that this profile's jobs may take. Refuses one that no node of theirs could hold."""
    from streamrl.sweep.resources import wants_gpu

    on_cpu = [spec for spec in specs if not wants_gpu(spec.config)]
    if profile.has_gpus and on_cpu:
        note = f"{len(on_cpu):,} trials would leave the GPUs idle; a CPU profile on this folder takes them."
        print(f"streamrl: {note}", file=sys.stderr)
    elif on_cpu and any(spec.config.get("device") == "cuda" for spec in specs):
        note = f"{len(specs) - len(on_cpu):,} of the trials are left for a GPU profile on the same folder."
        print(f"streamrl: {note}", file=sys.stderr)
        specs = on_cpu
    packing = profile.packing()
    for spec in specs:
        packing.request(spec.config)
    return specs
