"""`streamrl train`: one trial in this process."""

import time
from argparse import ArgumentParser, Namespace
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
    from streamrl.trial.preflight import preflight

    folder = RunFolder.preview(args.out)
    user_code.search(folder.code)
    spec = resolve_alone(parse_overrides(args.settings), folder.defaults)
    preflight([spec.config])
    folder = RunFolder.create(args.out)
    new = folder.add([spec])
    if folder.running(spec.id):
        say(f"Waiting for trial {spec.id}, which another command is running or has just lost.")
    while not (record := folder.trial(spec.id)).finished:
        if stop():
            say(f"Stopped at step {record.checkpoint_step:,}. {RESUME}")
            return STOPPED
        try:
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
    from streamrl.trial.loop import Trial

    before = folder.trial(spec.id)
    with progress() as show, Trial(folder, spec) as trial:
        say_version_changes([before])
        if trial.step and not trial.finished:
            inexact = "" if trial.record.attempts[-1]["exact"] else ", with fresh episodes"
            say(f"Resuming trial {spec.id} from step {trial.step:,}{inexact}.")
        score = ""
        while not trial.finished and not stop():
            window = trial.advance()
            if window and window["episodes"]:
                score = f", return {window['mean_return']:.4g}"
            show(trial.step, int(spec.config["steps"]) - trial.step, f"step {trial.step:,}{score}")


def _outcome(record: TrialRecord) -> str:
    if record.state == "diverged":
        return f"Diverged at step {record.step:,}. Records are in {record.path}"
    rows = (line.split(b",") for line in record.csv("episodes").splitlines()[1:])
    scores = [float(row[1]) for row in rows if int(row[0]) > 0.9 * record.step]
    score = f"Mean return {sum(scores) / len(scores):.4g}" if scores else "No episode ended"
    return f"Done at step {record.step:,}. {score} in the last tenth. Records are in {record.path}"
