"""`streamrl submit`"""

import argparse
import shlex
import sys
from pathlib import Path

from streamrl.paths import absolute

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
    parser.add_argument("--dry-run", action="store_true", help="print the batch script, and do nothing else")
    for key, metavar in _PROFILE_OPTIONS.items():
        parser.add_argument(f"--{key}", metavar=metavar, help=f"in place of the profile's `{key}`")


def run(args: argparse.Namespace) -> int:
    from contextlib import redirect_stdout

    from streamrl.agents.table import is_batched
    from streamrl.launch.profile import load_profile
    from streamrl.launch.script import batch_script
    from streamrl.launch.slurm import log_path
    from streamrl.launch.snapshot import Request
    from streamrl.launch.submission import submit
    from streamrl.records import RunFolder

    profile = load_profile(
        args.profile, {key: vars(args)[key] for key in _PROFILE_OPTIONS if vars(args)[key]}
    )
    out = absolute(args.out)
    shares = (profile.trials_per_gpu, profile.cores_per_gpu_trial)
    request = Request(args.space, args.overrides, out, profile.wandb, *shares)
    with redirect_stdout(sys.stderr):  # users' code may print when it is loaded
        space, specs = request.check()
    packing = profile.packing()
    for spec in specs:
        packing.request(spec.config)  # refuses a trial that no node could hold
    if profile.gpus and not any(is_batched(spec.config) for spec in specs):
        print(
            "streamrl: streaming agents leave the GPUs idle; `--profile cpu` asks for none.", file=sys.stderr
        )
    if args.dry_run:
        print(batch_script(profile, request), end="")
        return 0
    left = len(specs) - sum(record.finished for record in RunFolder.preview(out).trials(s.id for s in specs))
    if not left:
        print(f"All {len(specs):,} trials have finished, so nothing was submitted.")
        return 0
    job_id, earlier = submit(profile, request, space, specs)
    print(f"Submitted job {job_id}, with {left:,} of {len(specs):,} trials to run.")
    if earlier:
        print(f"It waits for job {', '.join(earlier)}, which runs the same folder.")
    print(f"  progress  streamrl status {shlex.quote(str(args.out))}")
    print(f"  log       {log_path(out, job_id)}")
    print(f"  stop      scancel {' '.join([job_id, *earlier])}")
    return 0
