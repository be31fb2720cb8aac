"""Evaluation's episodes each start from where training stands, or a task that changes would move on."""

from collections.abc import Callable

import numpy as np


class Rewinding:
    """The exception is an environment whose counter is what varies its episodes, as one that goes through
    levels or a data set in order. The second reset shows that, and from there it is left to go on."""

    def __init__(self, start: bytes, save: Callable[[], bytes], load: Callable[[bytes], None]) -> None:
        self._start, self._save, self._load = start, save, load
        self._first = b""
        self._resets, self._goes_on = 0, False

    def __call__(self, reset: Callable[[], np.ndarray]) -> np.ndarray:
        self._resets += 1
        if self._resets == 1:
            self._first = (frame := reset()).tobytes()
            return frame
        if self._resets == 2:
            following, onward = reset().copy(), self._save()
        if not self._goes_on:
            self._load(self._start)
        frame = reset()
        if self._resets == 2 and frame.tobytes() == self._first != following.tobytes():
            self._goes_on = True
            self._load(onward)
            return following
        return frame
