"""Ends a process whose trial has hung, after printing where."""

import faulthandler
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from streamrl import heartbeat

STOP_SECONDS = 30.0  # without progress, once a trial has been asked to stop
_TICK_SECONDS = 0.5
_STDERR = 2


@contextmanager
def watchdog(
    stall_seconds: float,
    step: Callable[[], int],
    stopping: Callable[[], bool] = lambda: False,
    each_tick: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Progress is a new step, a heartbeat, an import or a pass of the compiler.

    A thread puts off faulthandler's timer, which needs no GIL, so a loop in compiled code is caught too.
    """
    _beat_while_compiling()
    left = threading.Event()

    def wind(stop: bool) -> None:
        seconds = min(stall_seconds or STOP_SECONDS, STOP_SECONDS) if stop else stall_seconds
        if seconds:
            faulthandler.dump_traceback_later(seconds + _TICK_SECONDS, exit=True, file=_STDERR)

    def watch() -> None:
        seen = None
        while not left.wait(_TICK_SECONDS):
            stop = stopping()
            if seen != (now := (step(), heartbeat.beats(), len(sys.modules), stop)):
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
def _beat_while_compiling() -> None:
    from numba.core import event

    class Beating(event.Listener):
        def on_start(self, event: event.Event) -> None:
            heartbeat.beat()

        on_end = on_start

    event.register("numba:run_pass", Beating())
