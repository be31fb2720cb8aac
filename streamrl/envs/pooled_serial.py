"""MinAtar and Gymnasium environments, stepped one after another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamrl.envs.game import Game
from streamrl.envs.pooled import Played, Pool


class SerialPool(Pool):
    """Observations are of type `dtype`, with channels first."""

    def __init__(self, games: Sequence[Game], dtype: type, max_episode_steps: int) -> None:
        self._games, self._dtype, self._max_episode_steps = games, dtype, max_episode_steps
        self.num_actions = games[0].num_actions
        self.protocol = games[0].protocol | {"max_episode_steps": max_episode_steps}
        super().__init__(len(games))

    def state(self) -> dict[str, Any]:
        if not self._games[0].can_save:
            return {}
        return {
            "games": [game.state() for game in self._games],
            "obs": self.obs.tobytes(),
            "returns": self._returns.tolist(),
            "lengths": self._lengths.tolist(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for game, saved in zip(self._games, state["games"], strict=True):
            game.restore(saved)
        self.obs[:] = np.frombuffer(state["obs"], self._dtype).reshape(self.obs.shape)
        self._returns[:], self._lengths[:] = state["returns"], state["lengths"]

    def close(self) -> None:
        for game in self._games:
            game.close()

    def _reset(self, envs: np.ndarray) -> np.ndarray:
        return self._observations([self._games[env].reset() for env in envs.tolist()])

    def _play(self, actions: np.ndarray, envs: np.ndarray) -> Played:
        games = [self._games[env] for env in envs.tolist()]
        steps = [game.step(action) for game, action in zip(games, actions.tolist(), strict=True)]
        frames, reward, over = zip(*steps, strict=True)
        timed_out = (self._lengths[envs] + 1 >= self._max_episode_steps) | [game.timed_out for game in games]
        life_lost = np.zeros(len(envs), bool)
        return Played(self._observations(frames), np.array(reward), np.array(over), timed_out, life_lost)

    def _observations(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        channels_first: np.ndarray = np.array(frames).transpose(0, 3, 1, 2).astype(self._dtype, order="C")
        return channels_first.reshape(len(frames), *self._games[0].shape)
