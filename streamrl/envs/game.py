"""What one environment offers, and several that are made and saved together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from streamrl.envs.actions import Actions
from streamrl.errors import BadInput

type Action = int | np.ndarray
type Protocol = dict[str, object]


class Game[State](ABC):
    """Frames are contiguous, have three axes with channels last, and are valid until the next call."""

    shape: tuple[int, ...]  # of one frame as a network takes it: channels first
    dtype: DTypeLike  # in which a pool holds frames. Only pixels are uint8
    actions: Actions
    protocol: Protocol
    frame_stack = 1
    time_limit: int | None = None

    # Of the latest step:
    life_lost = timed_out = False
    raw_reward: float | None = None  # where wrappers have reshaped the reward

    @abstractmethod
    def reset(self) -> np.ndarray: ...

    @abstractmethod
    def step(self, action: Action) -> tuple[np.ndarray, float, bool]:
        """The frame, the reward, and whether the game is over."""

    @abstractmethod
    def render(self) -> np.ndarray:
        """RGB bytes, of shape (height, width, 3)."""

    def state(self) -> State:
        """Plain values only."""
        raise NotImplementedError

    def restore(self, state: State) -> None:
        raise NotImplementedError

    def random_action(self, rng: np.random.Generator) -> Action:
        return int(rng.integers(self.actions.size))

    def to_env(self, action: Action) -> Action:
        """The action as the library's own environment takes it."""
        return action

    def frame_of(self, obs: object) -> np.ndarray:
        """The frame for an observation from outside, which has its channels first."""
        given = np.asarray(obs)
        if given.shape != self.shape:
            raise BadInput(f"an observation must have shape {self.shape}, not {given.shape}")
        return np.ascontiguousarray(given.transpose(1, 2, 0), self.dtype)


class Games:
    """Games that share nothing, each made from a seed."""

    members: Sequence[Game]

    def __init__(self, make: Callable[[int], Game], seeds: Sequence[int]) -> None:
        self._make = make
        self.members = [make(seed) for seed in seeds]

    @property
    def exact(self) -> bool:
        """Whether their state, if restored, would go on as if they had never stopped."""
        return True

    def for_evaluation(self, seed: int) -> Games:
        """One game, on the task that these have reached. Playing it changes nothing here."""
        return Games(self._make, [seed])

    def state(self) -> list[object]:
        return [game.state() for game in self.members]

    def restore(self, states: Sequence[object], seeds: Sequence[int]) -> bool:
        """Whether the games go on exactly where they were. If not they must be reset, and follow `seeds`."""
        for game, state in zip(self.members, states, strict=True):
            game.restore(state)
        return True

    def close(self) -> None:
        pass
