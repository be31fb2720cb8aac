"""`streamrl plan`: count a space's trials, and estimate their cost."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING

from streamrl.cli.output import closed_pipe_is_fine, duration, trials_in_words
from streamrl.sweep.environment import ONE_THREAD

if TYPE_CHECKING:
    from streamrl.spaces import Halving, TrialSpec
    from streamrl.speed.estimate import Estimate


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("space", metavar="SPACE", help="a YAML file, or the name of a shipped space")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as seeds=7 steps=1e5 'grid.eps=[0.1,1]'")
    add("--json", action="store_true", help="print JSON, with every trial's resolved settings")
    add("--count-only", action="store_true", help="don't time this machine, which takes some seconds once")
    add("--out", metavar="DIR", help="use this run folder's defaults, and say which trials it would continue")


def run(args: Namespace) -> int:
    os.environ.update(ONE_THREAD)
    from streamrl import user_code
    from streamrl.records import RunFolder
    from streamrl.spaces import load_space
    from streamrl.speed.estimate import estimate
    from streamrl.sweep.rungs import planned_steps
    from streamrl.trial.longer import notices
    from streamrl.trial.preflight import preflight

    folder = RunFolder.preview(args.out) if args.out else None
    if folder:
        user_code.search(folder.code)
    space = load_space(args.space, args.overrides)
    specs = space.trials(folder.defaults if folder else None)
    configs = [spec.config for spec in specs]
    preflight(configs)
    steps, notes = planned_steps(specs, space.halving), notices(folder, specs) if folder else []
    full = sum(int(config["steps"]) for config in configs)
    with closed_pipe_is_fine():
        if args.json:
            counts = {"name": space.name, "trials": len(specs), "steps": sum(steps), "full_grid_steps": full}
            costs = {} if args.count_only else asdict(estimate(configs, steps))
            lists = {"notes": notes, "ids": [spec.id for spec in specs], "configs": configs}
            print(json.dumps(counts | costs | lists))
        else:
            print(f"{space.name}: {trials_in_words(len(specs))}, {sum(steps):,} steps")
            cuts = _cuts(specs, space.halving, sum(steps) / full) if space.halving else []
            print("\n".join([*_contents(specs), *cuts, *_longer_runs(specs), *notes]), flush=True)
            if not args.count_only:  # timing takes a while
                print("\n".join(_costs(estimate(configs, steps))))
    return 0


def _cuts(specs: list[TrialSpec], halving: Halving, share: float) -> list[str]:
    from streamrl.sweep.rungs import brackets

    lines = [f"  Halving       {share:.0%} of the full grid's steps"]
    for bracket in brackets(specs, halving):
        cuts = "".join(f", {kept} from step {step:,}" for step, kept in bracket.rungs) or ", so no cut"
        count = len(bracket.configurations)
        lines.append(f"{'':16}{bracket.method}: {count} configuration{'s' * (count != 1)}{cuts}")
    return lines


def _longer_runs(specs: list[TrialSpec]) -> list[str]:
    from streamrl.trial.longer import schedules

    first_seed = (spec for spec in specs if spec.config["seed"] == specs[0].config["seed"])
    reasons = dict.fromkeys(reason for spec in first_seed for reason in schedules(spec))
    if not reasons:
        return []
    return ["  Longer runs   would start again, since", *(f"{'':16}{reason}" for reason in reasons)]


def _contents(specs: list[TrialSpec]) -> list[str]:
    methods = Counter(spec.variant or spec.config["agent"] for spec in specs)
    envs, seeds = ({spec.config[key] for spec in specs} for key in ("env", "seed"))
    return [
        f"  Methods       {', '.join(f'{name} ({count:,})' for name, count in methods.items())}",
        f"  Environments  {', '.join(sorted(map(str, envs))) if len(envs) <= 5 else len(envs)}",
        f"  Seeds         {len(seeds)}",
    ]


def _costs(cost: Estimate) -> list[str]:
    from rich.filesize import decimal

    untimed = [f"  Not timed     {reason}" for reason in cost.untimed]
    if not cost.disk_bytes:
        return untimed
    gpu, disk, running = _hours(cost.gpu_hours), decimal(cost.disk_bytes), decimal(cost.running_trial_bytes)
    if not cost.gpu_timed:
        gpu += " if a GPU were no faster than a core; run `plan` on a GPU node to time one"
    return [
        f"  Core-hours    {_hours(cost.core_hours)} at this machine's speed",
        f"  GPU-hours     {gpu}",
        f"  Longest trial {duration(3600 * cost.longest_trial_hours)}",
        f"  Disk          about {disk}, and {running} for each running trial",
        *untimed,
    ]


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"
