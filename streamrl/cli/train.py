"""`streamrl train`: one trial in this process."""

import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from streamrl.cli.running import RESUME, Stop, run_stoppable, say, say_version_changes
from streamrl.errors import BadInput
from streamrl.trial.signals import STOPPED

if TYPE_CHECKING:
    from streamrl.records import RunFolder, TrialRecord
    from streamrl.spaces import TrialSpec


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "settings",
        nargs="*",
        metavar="KEY=VALUE",
        help="such as agent=stream_q env=minatar/breakout steps=1e5",
    )
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="the run folder; a trial there is resumed"
    )


def run(args: Namespace) -> int:
    return run_stoppable(partial(_run, args))


def _run(args: Namespace, stop: Stop) -> int:
    from streamrl import user_code
    from streamrl.records import Busy, RunFolder
    from streamrl.spaces import parse_overrides, resolve_alone
    from streamrl.trial.longer import notices
    from streamrl.trial.preflight import preflight, refusing_what_memory_cant_hold

    folder = RunFolder.preview(args.out)
    user_code.search(folder.code)
    spec = resolve_alone(parse_overrides(args.settings), folder.defaults)
    preflight([spec.config])
    folder = RunFolder.create(args.out)
    for notice in notices(folder, [spec]):
        say(notice)
    new = folder.add([spec])
    say_version_changes(r for r in folder.trials() if r.config["agent"] == spec.config["agent"])
    if folder.running(spec.id):
        say(f"Waiting for trial {spec.id}, which another command is running or has just lost.")
    while not (record := folder.trial(spec.id)).finished:
        if stop():
            say(f"Stopped at step {record.checkpoint_step:,}. {RESUME}")
            return STOPPED
        try:
            with refusing_what_memory_cant_hold(spec.config):
                _train(folder, spec, stop)
        except Busy:
            time.sleep(1)
        except BadInput:  # refused once the learner was made
            folder.withdraw(new)
            raise
    print(_outcome(record))
    return 0


def _train(folder: RunFolder, spec: TrialSpec, stop: Stop) -> None:
    from streamrl.cli.progress import progress
    from streamrl.sweep.watchdog import START_SECONDS, watchdog
    from streamrl.trial.loop import Trial

    resumes = bool(folder.trial(spec.id).attempts)
    stall_seconds = float(spec.config["stall_seconds"])
    with progress() as show, ExitStack() as stack:
        with watchdog(stall_seconds and max(stall_seconds, START_SECONDS), lambda: 0):
            trial = stack.enter_context(Trial(folder, spec))
        stack.enter_context(watchdog(stall_seconds, lambda: trial.step, stop))
        if trial.step and not trial.finished and resumes:
            inexact = "" if trial.record.attempts[-1]["exact"] else ", with fresh episodes"
            say(f"Resuming trial {spec.id} from step {trial.step:,}{inexact}.")
        score = ""
        while not trial.finished and not stop():
            window = trial.advance()
            if window and window["episodes"]:
                score = f", return {window['mean_return']:.4g}"
            if not stop():  # the terminal may be gone
                show(trial.step, int(spec.config["steps"]) - trial.step, f"step {trial.step:,}{score}")


def _outcome(record: TrialRecord) -> str:
    from streamrl.analysis.returns import final_score

    if record.state == "diverged":
        return f"Diverged at step {record.step:,}. Records are in {record.path}"
    return f"Done at step {record.step:,}. {final_score(record).sentence()}. Records are in {record.path}"
