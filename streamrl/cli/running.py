"""What `train` and `sweep` share."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from streamrl.sweep.environment import ONE_THREAD
from streamrl.trial.signals import stop_on_signals

if TYPE_CHECKING:
    from streamrl.records import TrialRecord

Stop = Callable[[], bool]
RESUME = "Run the same command to carry on."


def run_stoppable(work: Callable[[Stop], int]) -> int:
    """Runs `work`, which is given a way to ask whether a stop signal has come."""
    os.environ.update(ONE_THREAD)  # before NumPy and torch start their threads
    try:
        with stop_on_signals() as stop:
            return work(stop)
    except KeyboardInterrupt:
        say(f"Stopped without a new checkpoint. {RESUME}")
        return 130
    except OSError as error:
        say(f"streamrl: {error}. Nothing checkpointed is lost; once that is put right, run the same command.")
        return 1


def say(message: str) -> None:
    with suppress(OSError):  # the terminal may have been closed
        print(message, file=sys.stderr, flush=True)


def say_version_changes(records: Iterable[TrialRecord]) -> None:
    from streamrl.trial.provenance import changes_since

    if changes := changes_since(records):
        say(f"Changed since earlier work in this folder, and recorded with each trial: {', '.join(changes)}")
