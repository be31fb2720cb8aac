"""`streamrl sync DIR`"""

import argparse
import shlex
import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamrl.tracking.sync import Sync

_ENDED = ("done", "diverged", "pruned", "failed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_destination(parser)
    parser.add_argument(
        "--follow",
        action="store_true",
        help="keep sending until every trial has ended, as from a login node when the others can't reach W&B",
    )


def add_destination(parser: argparse.ArgumentParser) -> None:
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
    with syncing(folder, project) as sync:
        if sync is None:
            raise BadInput("W&B's mode is 'disabled'. Set WANDB_MODE to online or offline.")
        remember_project(folder.path, project)
        if args.follow:
            _follow(sync)
        started = [record for record in folder.trials() if record.attempts]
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
    there = sum(record.id not in sync.sent for record in started)
    print(f"{name} is up to date: {len(sync.sent)} sent, {there} already there.")
    return 0


def _follow(sync: Sync) -> None:
    """A failed trial must be seen twice to count as ended, since its sweep may be about to retry it."""
    print(
        f"Following {sync.folder.path} to {sync.destination.name}. Ctrl-C stops.",
        flush=True,
    )
    had_ended = False
    for records in sync.follow(
        threading.Event().wait, lambda problem: print(f"W&B: {problem}", file=sys.stderr)
    ):
        has_ended = bool(records) and all(record.state in _ENDED for record in records)
        if has_ended and (had_ended or all(record.state != "failed" for record in records)):
            return
        had_ended = has_ended
