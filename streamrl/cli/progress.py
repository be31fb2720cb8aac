"""Progress and time left: a live bar on a terminal, and an occasional line in a log."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from streamrl.cli.output import duration


class Show(Protocol):
    def __call__(self, steps: int, left: int, words: str, timed: bool = True) -> None:
        """`timed` adds the time left at the recent speed, which is right only for steps of one kind."""


@contextmanager
def progress() -> Iterator[Show]:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    bar = Progress(
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
    )
    task = bar.add_task("starting", total=1)
    began = drawn = logged = time.monotonic()
    samples: deque[tuple[float, int]] = deque()

    def show(steps: int, left: int, words: str, timed: bool = True) -> None:
        nonlocal drawn, logged
        now = time.monotonic()
        if now - drawn < 0.4:
            return
        drawn = now
        if len(samples) == 1 and samples[0][1] == steps:
            samples.clear()  # starting up says nothing of the speed
        samples.append((now, steps))
        while now - samples[0][0] > 600 and len(samples) > 2:
            samples.popleft()
        share = steps / (steps + left) if left > 0 else 1
        text = f"{int(100 * share)}%  {words}"
        then, before = samples[0]
        if steps > before and now - then > 3:
            speed = (steps - before) / (now - then)
            text += f", {speed:,.0f} steps/s" + timed * f", {duration(max(0, left) / speed)} left"
        if console.is_interactive:
            bar.update(task, completed=share, description=text, refresh=True)
        elif now - logged > min(600, 10 + (now - began) / 10):  # ever rarer, for a log that runs for weeks
            logged = now
            console.print(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {text}")

    if console.is_interactive:
        with bar:
            yield show
    else:
        yield show
