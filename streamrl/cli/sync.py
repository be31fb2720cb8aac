"""`streamrl sync DIR`"""

import argparse
import shlex
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run folder")
    parser.add_argument(
        "--wandb",
        "--project",
        metavar="PROJECT",
        help="PROJECT or ENTITY/PROJECT (default: where DIR last went, else WANDB_PROJECT, else streamrl)",
    )


def run(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    from streamrl.errors import BadInput
    from streamrl.records import RunFolder
    from streamrl.tracking.project import choose_project, remember_project
    from streamrl.tracking.sync import syncing

    folder = RunFolder.open(args.folder)
    project = choose_project(folder.path, args.wandb)
    records = folder.trials()
    with syncing(folder.path, project) as sync:
        if sync is None:
            raise BadInput("W&B's mode is 'disabled'. Set WANDB_MODE to online or offline.")
        remember_project(folder.path, project)
        started = sync.lacking(records)
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("Sending", total=len(started))
            lacking = sync.complete(started, lambda count: progress.update(task, completed=count))
    name = sync.destination.name
    if lacking:
        print(
            f"streamrl: {len(lacking)} of {len(started)} trials are not known to be in {name}: "
            f"{sync.problem}\nNothing is lost. "
            f"Run `streamrl sync {shlex.quote(args.folder)}` again, here or on another machine.",
            file=sys.stderr,
        )
        return 1
    print(f"{name} is up to date: {len(sync.sent)} sent, {len(started) - len(sync.sent)} already there.")
    return 0
