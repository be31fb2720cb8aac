"""What the commands' printing shares."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def closed_pipe_is_fine() -> Iterator[None]:
    """`streamrl export DIR | head` is no error."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits


def trials_in_words(count: int) -> str:
    return f"{count:,} trial{'s' * (count != 1)}"


def in_each_state(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())
