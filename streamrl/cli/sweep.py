"""`streamrl sweep`: run what a folder lacks of a space."""

import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from streamrl.cli.output import trials_in_words
from streamrl.cli.running import RESUME, Stop, run_stoppable, say, say_version_changes
from streamrl.errors import BadInput
from streamrl.trial.signals import STOPPED

if TYPE_CHECKING:
    from streamrl.records import RunFolder, TrialRecord
    from streamrl.spaces import TrialSpec
    from streamrl.sweep.queue import Queue


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("space", metavar="SPACE", help="a YAML file, or the name of a shipped space")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as seeds=7 steps=1e5 'grid.eps=[0.1,1]'")
    add("--out", required=True, metavar="DIR", help="the run folder; only what it lacks is run")
    add("--wandb", metavar="PROJECT", help="mirror the sweep to this W&B project")
    add("--address", help="join this Ray cluster, and start no private one")
    add("--trials-per-gpu", type=_count, default=1, metavar="N", help="PPO and DQN trials on each GPU (1)")
    add(
        "--cores-per-gpu-trial", type=_count, metavar="N", help="cores for each (an even share of the node's)"
    )


def run(args: Namespace) -> int:
    return run_stoppable(partial(_run, args))


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1000:
        raise ArgumentTypeError(f"must be a whole number from 1 to 1000, not '{text}'")
    return int(text)


def _run(args: Namespace, stop: Stop) -> int:
    from streamrl import user_code
    from streamrl.records import RunFolder
    from streamrl.spaces import load_space
    from streamrl.trial.preflight import preflight

    folder = RunFolder.preview(args.out)
    user_code.search(folder.code)
    space = load_space(args.space, args.overrides)
    specs = space.trials(folder.defaults)
    preflight([spec.config for spec in specs])
    with ExitStack() as stack:
        if args.wandb is not None:
            from streamrl.tracking.mirror import check_project, mirrored

            check_project(args.wandb)
        folder = RunFolder.create(args.out)
        new = folder.add(specs)
        folder.keep_space(space)
        if args.wandb is not None:
            stack.enter_context(mirrored(folder.path, args.wandb))
        records = folder.trials(spec.id for spec in specs)
        states = Counter(record.state for record in records if record.finished)
        missing = len(specs) - states.total()
        say(f"{space.name}: {trials_in_words(len(specs))}, {missing:,} to run, in {folder.path}")
        if missing and not stop():
            say_version_changes(records)
            if held := sum(record.state == "running" for record in records):
                say(f"Waiting for {trials_in_words(held)} that another command is running or has just lost.")
            try:
                states += Counter(_run_missing(args, folder, list(zip(specs, records, strict=True)), stop))
            except BadInput:  # refused once the nodes were known
                folder.withdraw(new)
                raise

    if states.total() < len(specs):
        say(f"Stopped with {_tally(states, len(specs))}. {RESUME}")
        return STOPPED
    if missing:  # ranking reads every episode, which is too slow for a command that has nothing to do
        _print_ranking(folder)
    say(f"Finished with {_tally(states, len(specs))}.")
    if not missing:
        say(f"`streamrl report {shlex.quote(args.out)} --out REPORT` ranks and draws them.")
    if states["failed"]:
        status = f"streamrl status {shlex.quote(args.out)}"
        say(f"`{status}` shows the errors. The same command tries those trials again.")
    return 1 if states["failed"] else 0


def _run_missing(
    args: Namespace, folder: RunFolder, cells: list[tuple[TrialSpec, TrialRecord]], stop: Stop
) -> list[str]:
    """Gives the states of the trials that ended."""
    from streamrl.cli.progress import progress
    from streamrl.sweep.connection import connected, live_nodes
    from streamrl.sweep.queue import Job, Queue
    from streamrl.sweep.resources import Packing, Resources

    with connected(args.address) as temp:
        from streamrl.sweep.runner import run_queue

        packing = Packing(list(live_nodes().values()), args.trials_per_gpu, args.cores_per_gpu_trial)
        jobs = [
            Job(spec, packing.request(spec.config), r.checkpoint_step) for spec, r in cells if not r.finished
        ]
        jobs.sort(key=lambda job: job.checkpoint_step == 0)  # finishing those begun frees their checkpoints
        queue = Queue(folder, jobs, sum(packing.nodes, Resources()))
        say(f"Running on {queue.capacity}. Ctrl-C checkpoints and stops.")
        watch = _Watch(folder, queue, [record for _, record in cells])
        with progress() as show:
            run_queue(queue, folder.path, temp, stop, lambda: show(*watch.look()))
        watch.look()
    return [state for _, state, _ in queue.ended]


class _Watch:
    """Follows a sweep by reading only the trials that are running."""

    def __init__(self, folder: RunFolder, queue: Queue, records: list[TrialRecord]) -> None:
        self._folder, self._queue = folder, queue
        self._states = Counter(record.state for record in records if record.finished)
        self._reached = {r.id: r.checkpoint_step for r in records}
        self._steps = sum(self._reached.values())
        self._goal = sum(r.step if r.finished else int(r.config["steps"]) for r in records)
        self._seen = 0

    def look(self) -> tuple[int, int, str]:
        active, ended = list(self._queue.active), self._queue.ended[self._seen :]
        self._seen += len(ended)
        for record in self._folder.trials(active + [spec.id for spec, _, _ in ended]):
            self._steps += record.step - self._reached[record.id]
            self._reached[record.id] = record.step
        for spec, state, error in ended:
            self._states[state] += 1
            self._goal += self._reached[spec.id] - int(spec.config["steps"])
            if error and self._states["failed"] <= 10:
                say(f"Trial {spec.id} on {spec.config['env']} failed: {error.splitlines()[0]}")
        words = f"{_tally(self._states, len(self._reached))}, {len(active)} running"
        return self._steps, self._goal - self._steps, words


def _tally(states: Counter[str], trials: int) -> str:
    others = "".join(f", {states[state]:,} {state}" for state in ("diverged", "failed") if states[state])
    return f"{states['done']:,} of {trials:,} done{others}"


def _print_ranking(folder: RunFolder) -> None:
    from rich.console import Console

    from streamrl.analysis.ranking import ranking_tables

    for table in ranking_tables(folder.path):
        Console().print(table)
