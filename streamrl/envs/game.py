"""What one environment offers."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np


class Game(ABC):
    """Frames have three axes, with channels last, and are valid until the next call."""

    shape: tuple[int, ...]  # of one frame as a network takes it: channels first
    num_actions: int
    protocol: dict[str, Any]
    frame_stack = 1
    can_save = True
    life_lost = timed_out = False  # of the latest step

    @abstractmethod
    def reset(self) -> np.ndarray: ...

    @abstractmethod
    def step(self, action: int) -> tuple[np.ndarray, float, bool]:
        """The frame, the raw reward, and whether the game is over."""

    def state(self) -> dict[str, Any]:
        """Plain values only."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass
