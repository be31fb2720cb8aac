"""USR1, TERM, a closed terminal and Ctrl-C ask for a checkpoint and a clean stop."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
STOPPED = 75  # the exit status: EX_TEMPFAIL, try again


class StopRequest:
    """Call it to learn whether a stop signal has come."""

    def __init__(self) -> None:
        self._signals: list[int] = []

    def __call__(self) -> bool:
        return bool(self._signals)

    def handle(self, number: int, _: FrameType | None) -> None:
        self._signals.append(number)
        if number == signal.SIGHUP:
            _drop_output_to_closed_terminal()
        if self._signals.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt  # a second Ctrl-C doesn't wait


def _drop_output_to_closed_terminal() -> None:
    """Writing to it would raise, before the checkpoint is made."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    outlives_terminal = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # as under nohup
    heeded = [number for number in STOP_SIGNALS if not (number == signal.SIGHUP and outlives_terminal)]
    before = {number: signal.signal(number, request.handle) for number in heeded}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
