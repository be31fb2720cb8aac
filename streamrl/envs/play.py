"""One game as a streaming agent sees it: normalised and stacked frames, time-outs and the raw score."""

import math
from typing import Any

import numpy as np

from streamrl.envs.game import Game
from streamrl.envs.games import family
from streamrl.envs.normalisers import ObservationNormaliser


class Play:
    """Observations are written to flat float32 buffers that the caller owns."""

    def __init__(self, settings: Any, seed: int) -> None:
        self.game = game = _make_game(settings, seed)
        self.shape = (game.frame_stack * game.shape[0], *game.shape[1:])
        self.normaliser = ObservationNormaliser(game.shape, settings.normalise_observations)
        self.score, self.length, self.over = 0.0, 0, False
        self._frame_size, self._longest = math.prod(game.shape), settings.max_episode_steps

    def begin(self, obs: np.ndarray) -> None:
        self.score, self.length, self.over = 0.0, 0, False
        self.normaliser(self.game.reset(), obs)
        if self.game.frame_stack > 1:
            obs.reshape(self.game.frame_stack, -1)[1:] = obs[: self._frame_size]

    def step(self, action: int, obs: np.ndarray, next_obs: np.ndarray) -> tuple[float, bool, bool]:
        """The raw reward, terminated and truncated. A lost life is terminal, but not `over`."""
        game = self.game
        frame, reward, ended = game.step(action)
        if game.frame_stack > 1:
            next_obs[: -self._frame_size] = obs[self._frame_size :]
            next_obs = next_obs[-self._frame_size :]
        self.normaliser(frame, next_obs)
        self.score += reward
        self.length += 1
        truncated = game.timed_out or self.length >= self._longest
        self.over = ended or truncated
        return reward, ended or game.life_lost, truncated

    def state(self) -> dict[str, Any]:
        own = {"score": self.score, "length": self.length}
        return own | {"game": self.game.state(), "normaliser": self.normaliser.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.score, self.length = state["score"], state["length"]
        self.game.restore(state["game"])
        self.normaliser.restore(state["normaliser"])

    def close(self) -> None:
        self.game.close()


def _make_game(settings: Any, seed: int) -> Game:
    # Imported here, so that each family runs without the others' libraries.
    if family(settings.env) == "minatar":
        from streamrl.envs.minatar import MinAtar

        return MinAtar(settings.env, seed)
    if family(settings.env) == "atari":
        from streamrl.envs.atari import Atari

        return Atari(settings.env, seed)
    from streamrl.envs.gym import Gym

    return Gym(settings.env, seed, any_image=settings.network != "default")
