"""USR1, TERM and Ctrl-C ask for a checkpoint and a clean stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
STOPPED = 75  # the exit status: EX_TEMPFAIL, try again


class StopRequest:
    """Call it to learn whether a stop signal has come."""

    def __init__(self) -> None:
        self._signals: list[int] = []

    def __call__(self) -> bool:
        return bool(self._signals)

    def handle(self, number: int, _: FrameType | None) -> None:
        self._signals.append(number)
        if self._signals.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt  # a second Ctrl-C doesn't wait


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    before = {number: signal.signal(number, request.handle) for number in STOP_SIGNALS}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
