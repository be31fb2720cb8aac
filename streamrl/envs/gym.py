"""Any Gymnasium environment with discrete actions."""

import math
import random
from typing import Any

import gymnasium
import numpy as np

from streamrl import user_code
from streamrl.envs.game import Game
from streamrl.envs.games import FAMILY_BY_IMAGE
from streamrl.envs.gym_names import make_gym
from streamrl.errors import BadInput


class Gym(Game):
    """Observations are flattened, but for images of a default network's size, or with `any_image` all."""

    can_save = False

    def __init__(self, env: str, seed: int, any_image: bool = False) -> None:
        if user_code.is_reference(env):  # it may well draw from the global generators
            random.seed(seed)
            np.random.seed(seed % 2**32)
        self._name, self._env = env, make_gym(env)
        self._seed: int | None = seed
        self._space = space = self._env.observation_space
        actions: Any = self._env.action_space
        self._first_action, self.num_actions = int(actions.start), int(actions.n)
        self.protocol = {"library": "gymnasium", "version": gymnasium.__version__}
        self.shape = (gymnasium.spaces.flatdim(space),)
        self._frame_shape: tuple[int, ...] = (1, *self.shape, 1)
        if isinstance(space, gymnasium.spaces.Box) and len(space.shape) in (2, 3):
            given = (1, *space.shape)[-3:]
            channels_last = given[1:] not in FAMILY_BY_IMAGE and (
                (given[2] in (1, 3, 4) and given[2] < given[0]) or given[:2] in FAMILY_BY_IMAGE
            )
            image = (given[2], *given[:2]) if channels_last else given
            if any_image or image[1:] in FAMILY_BY_IMAGE:
                self.shape = image
                self._frame_shape = given if channels_last else self._frame_shape

    def reset(self) -> np.ndarray:
        obs, self._seed = self._env.reset(seed=self._seed)[0], None
        return self._frame(obs)

    def step(self, action: int) -> tuple[np.ndarray, float, bool]:
        obs, reward, terminated, truncated, _ = self._env.step(self._first_action + action)
        if not math.isfinite(reward):
            raise BadInput(f"{self._name} gave the reward {reward}")
        self.timed_out = bool(truncated)
        return self._frame(obs), float(reward), bool(terminated)

    def close(self) -> None:
        self._env.close()

    def _frame(self, obs: Any) -> np.ndarray:
        flat = np.asarray(gymnasium.spaces.flatten(self._space, obs), np.float64)
        if flat.size != math.prod(self.shape) or not math.isfinite(flat @ flat):
            raise BadInput(f"{self._name} gave an observation that is not finite, or not in {self._space}")
        return flat.reshape(self._frame_shape)
