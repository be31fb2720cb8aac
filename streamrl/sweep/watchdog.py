"""Ends a process whose trial has hung, after printing where."""

import faulthandler
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from streamrl import heartbeat

STOP_SECONDS = 30.0  # without progress, once a trial has been asked to stop
START_SECONDS = 600.0  # the least that a trial gets to load its libraries, from a slow shared disk
_TICK_SECONDS = 0.5
_STDERR = 2


@contextmanager
def watchdog(
    stall_seconds: float,
    step: Callable[[], int],
    stopping: Callable[[], bool] = lambda: False,
    each_tick: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Progress is a new step, a heartbeat, an import, or time spent compiling.

    A thread puts off faulthandler's timer, which needs no GIL, so a loop in compiled code is caught too.
    """
    is_compiling = _compiler_probe()
    left = threading.Event()

    def wind(stop: bool) -> None:
        seconds = min(stall_seconds or STOP_SECONDS, STOP_SECONDS) if stop else stall_seconds
        if seconds:
            faulthandler.dump_traceback_later(seconds + _TICK_SECONDS, exit=True, file=_STDERR)

    def watch() -> None:
        seen = None
        while not left.wait(_TICK_SECONDS):
            stop = stopping()
            if seen != (now := (step(), heartbeat.beats(), len(sys.modules), stop)) or is_compiling():
                seen = now
                wind(stop)
            each_tick()

    wind(stop=False)
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        left.set()
        thread.join()
        faulthandler.cancel_dump_traceback_later()


@cache
def _compiler_probe() -> Callable[[], bool]:
    from numba.core import event

    class Compiling(event.Listener):
        depth = 0

        def on_start(self, event: event.Event) -> None:
            self.depth += 1

        def on_end(self, event: event.Event) -> None:
            self.depth -= 1

    event.register("numba:compiler_lock", listener := Compiling())
    return lambda: listener.depth > 0
