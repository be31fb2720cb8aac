"""Environments side by side, in which every step is a transition and every score a whole game's."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np


class Played(NamedTuple):
    """What the games themselves report of one step."""

    obs: np.ndarray
    reward: np.ndarray
    over: np.ndarray
    timed_out: np.ndarray
    life_lost: np.ndarray


class Outcome(NamedTuple):
    """One transition of each environment, as a learner should see it."""

    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    truncated_obs: np.ndarray  # the last observation of each that was truncated, to bootstrap from
    games: list[tuple]  # the environment's index and `Pool.columns`, for each game that ended


class Pool(ABC):
    """`obs` is always what to act on next: a game that ends is restarted within the same `step`."""

    num_actions: int
    protocol: dict[str, Any]
    columns: tuple[str, ...] = ("return", "length")
    frame_stack = 1
    clips_rewards = False
    action_after_lost_life = 0

    def __init__(self, size: int) -> None:
        self._all = np.arange(size)
        self._returns, self._lengths = np.zeros(size), np.zeros(size, int)
        self.obs = self._reset(self._all)

    @abstractmethod
    def _reset(self, envs: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _play(self, actions: np.ndarray, envs: np.ndarray) -> Played: ...

    @abstractmethod
    def close(self) -> None: ...

    def step(self, actions: np.ndarray) -> Outcome:
        obs, reward, over, timed_out, life_lost = self._scored(actions, self._all)
        terminated, ended = over | life_lost, over | timed_out
        truncated = timed_out & ~terminated
        truncated_obs = obs[truncated]

        # The step that starts the next life counts towards the score, but is not the agent's.
        if len(revived := (life_lost & ~ended).nonzero()[0]):
            start = self._scored(np.full(len(revived), self.action_after_lost_life), revived)
            obs[revived], ended[revived] = start.obs, start.over | start.timed_out

        games = []
        if len(finished := ended.nonzero()[0]):
            games = [(env, *self._game(env)) for env in finished.tolist()]
            self._returns[finished], self._lengths[finished] = 0, 0
            obs[finished] = self._reset(finished)
        self.obs = obs
        return Outcome(
            np.sign(reward) if self.clips_rewards else reward, terminated, truncated, truncated_obs, games
        )

    def state(self) -> dict[str, Any]:
        """Empty where the games can't be saved."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        raise TypeError(f"a {type(self).__name__} has no state")

    def _scored(self, actions: np.ndarray, envs: np.ndarray) -> Played:
        played = self._play(actions, envs)
        self._returns[envs] += played.reward
        self._lengths[envs] += 1
        return played

    def _game(self, env: int) -> tuple:
        return float(self._returns[env]), int(self._lengths[env])
