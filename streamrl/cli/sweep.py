"""`streamrl sweep`: run what a folder lacks of a space."""

import shlex
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

from streamrl.cli.output import duration, trials_in_words
from streamrl.cli.running import RESUME, Stop, run_stoppable, say, say_version_changes
from streamrl.errors import BadInput
from streamrl.sweep import request as requests
from streamrl.sweep.request import Request
from streamrl.trial.signals import STOPPED

if TYPE_CHECKING:
    from streamrl.cli.progress import Show
    from streamrl.records import RunFolder
    from streamrl.sweep.agenda import Agenda
    from streamrl.sweep.queue import Queue

_FAILURES_NAMED = 10


def add_arguments(parser: ArgumentParser) -> None:
    requests.add_arguments(parser)
    parser.add_argument("--address", help="join this Ray cluster, and start no private one")


def run(args: Namespace) -> int:
    return run_stoppable(partial(_run, args))


def _run(args: Namespace, stop: Stop) -> int:
    from streamrl.records import RunFolder
    from streamrl.sweep.agenda import Agenda

    request = Request.of(args)
    space, specs = request.check()
    with ExitStack() as stack:
        folder = RunFolder.create(request.out)
        new = folder.add(specs)
        folder.keep_space(space)
        if request.wandb is not None:
            from streamrl.tracking.mirror import mirrored

            stack.enter_context(mirrored(folder.path, request.wandb))
        agenda = Agenda(folder, specs, space.halving, request.takes)
        missing = len(agenda.own) - agenda.outcomes().total()
        count = trials_in_words(len(agenda.own)) + (f" for a {request.only.upper()}" if request.only else "")
        say(f"{space.name}: {count}, {missing:,} to run, in {folder.path}")
        try:
            is_idle = not missing or (not stop() and _run_missing(request, args.address, agenda, stop))
        except BadInput:
            with suppress(OSError):
                folder.withdraw(new)
            raise
        agenda.publish()
    return _conclude(agenda, shlex.quote(args.out), is_idle, has_run=bool(missing))


def _run_missing(request: Request, address: str | None, agenda: Agenda, stop: Stop) -> bool:
    """Gives whether it went on until nothing was left for it."""
    from streamrl.cli.progress import progress
    from streamrl.sweep.claims import Claims
    from streamrl.sweep.connection import connected, live_nodes
    from streamrl.sweep.queue import Queue
    from streamrl.sweep.resources import Packing, Resources
    from streamrl.trial.longer import notices

    Claims(agenda.folder.path).check_folder()
    records = [agenda.records[trial_id] for trial_id in agenda.own]
    say_version_changes(agenda.folder.trials())
    for notice in notices(agenda.folder, list(agenda.own.values())):
        say(notice)
    if held := sum(record.state == "running" for record in records):
        say(f"Another command is running {trials_in_words(held)}, or has just lost them.")
    with connected(address) as temp:
        from streamrl.sweep import runner
        from streamrl.sweep.supervisor import Supervisor

        nodes = live_nodes()
        packing = Packing(list(nodes.values()), request.trials_per_gpu or 1, request.cores_per_gpu_trial)
        queue = Queue(agenda, nodes, packing)
        say(f"Running on {sum(packing.nodes, Resources())}. Ctrl-C checkpoints and stops.")
        with progress() as show:
            supervisor = Supervisor(queue, stop, request.exit_when_idle, _Display(queue, show))
            runner.run(supervisor, temp)
    return supervisor.idle


class _Display:
    """Shows a sweep's progress, and names the first trials that fail."""

    def __init__(self, queue: Queue, show: Show) -> None:
        self._queue, self._show = queue, show
        self._named: set[str] = set()
        self._next_time = 0.0

    def __call__(self) -> None:
        from streamrl.sweep.time_left import seconds_left

        if (began := time.monotonic()) < self._next_time:
            return
        agenda, steps, left = self._queue.agenda, 0, 0
        for trial_id in agenda.own:
            record, outcome = agenda.records[trial_id], agenda.outcome(trial_id)
            steps += record.step
            if not outcome:
                left += max(0, agenda.forecast.get(trial_id, int(record.config["steps"])) - record.step)
            elif outcome == "failed" and trial_id not in self._named and len(self._named) < _FAILURES_NAMED:
                self._named.add(trial_id)
                say(f"Trial {trial_id} on {record.config['env']} failed: {record.error_summary}")
        words = f"{_tally(agenda.outcomes(), len(agenda.own))}, {len(self._queue.active)} running"
        if ends := seconds_left((agenda.records[trial_id] for trial_id in agenda.own), agenda.forecast):
            words += f", {duration(max(ends.values()))} left"
        with suppress(OSError):  # the terminal may have been closed
            self._show(steps, left, words, timed=False)
        self._next_time = began + 50 * (time.monotonic() - began)  # cheap, however many trials there are


def _conclude(agenda: Agenda, out: str, is_idle: bool, has_run: bool) -> int:
    outcomes = agenda.outcomes()
    tally, left = _tally(outcomes, len(agenda.own)), len(agenda.own) - outcomes.total()
    if left and not is_idle:
        say(f"Stopped with {tally}. {RESUME}")
        return STOPPED
    if left:
        say(f"Leaving with {tally}: the rest are with other commands, or wait at a rung for theirs.")
    elif has_run:  # ranking reads every episode, which is too slow for a command that has nothing to do
        _print_ranking(agenda.folder)
        say(f"Finished with {tally}.")
    else:
        say(f"Finished with {tally}.\n`streamrl report {out} --out REPORT` ranks and draws them.")
    if outcomes["failed"]:
        say(f"`streamrl status {out}` shows the causes. The same command tries those trials again.")
    return 1 if outcomes["failed"] else 0


def _tally(outcomes: Counter[str], trials: int) -> str:
    others = [
        f"{outcomes[name]:,} {name}" for name in ("diverged", "pruned", "failed", "removed") if outcomes[name]
    ]
    return ", ".join([f"{outcomes['done']:,} of {trials:,} done", *others])


def _print_ranking(folder: RunFolder) -> None:
    from rich.console import Console

    from streamrl.analysis.ranking import ranking_tables

    try:
        for table in ranking_tables(folder.path):
            Console().print(table)
    except (BadInput, OSError) as error:  # the sweep itself has gone well
        say(f"No ranking: {error}")
