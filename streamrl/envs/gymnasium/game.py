"""One Gymnasium environment as a game."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from streamrl.envs.actions import Actions
from streamrl.envs.game import Action, Game
from streamrl.envs.gymnasium.layout import Layout, dtype_of
from streamrl.envs.gymnasium.making import layers
from streamrl.envs.gymnasium.rewinding import Rewinding
from streamrl.envs.gymnasium.scoring import RawRewards, raw_rewards
from streamrl.envs.gymnasium.shared import SharedState
from streamrl.errors import BadInput

_BYTES = np.dtype(np.uint8)
_WITHOUT_A_DISPLAY = {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}


@cache
def _prepare_to_render() -> None:
    if sys.platform == "linux":
        os.environ.update(_WITHOUT_A_DISPLAY | dict(os.environ))
    # Torch's optimisers load Triton, which crashes if Mesa has loaded its own LLVM first.
    with suppress(ImportError):
        import_module("triton")


class GymGame(Game):
    seed: int | None = None  # for the next reset
    rewinding: Rewinding | None = None

    def __init__(
        self, name: str, env: gymnasium.Env, actions: Actions, layout: Layout, shared: SharedState
    ) -> None:
        self._name, self.actions, self._shared = name, actions, shared
        self._begun: np.ndarray | None = None
        self.take(env)
        self.lay_out(layout)
        # A TimeLimit's public `spec` is None around an environment that isn't registered.
        limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
        self.time_limit = min(limits, default=None)

    def take(self, env: gymnasium.Env) -> None:
        self.env, self._raw, self._begun = env, raw_rewards(env), None
        space = env.action_space
        self._box = space if isinstance(space, spaces.Box) else None
        self._first_action = int(space.start) if isinstance(space, spaces.Discrete) else 0

    def lay_out(self, layout: Layout) -> None:
        self._layout, self.shape, self.dtype = layout, layout.shape, layout.dtype
        self._frame_shape = (1, math.prod(layout.shape), 1)
        self._flat = np.zeros(self._frame_shape[1], layout.frame_dtype)
        self._view = self._flat.reshape(self._frame_shape)
        space = self.env.observation_space
        self._is_vector = isinstance(space, spaces.Box) and space.shape == layout.shape == self._flat.shape
        self._given_dtype = dtype_of(space)

    def reset(self) -> np.ndarray:
        self._shared.enter()
        return self.rewinding(self._reset) if self.rewinding else self._reset()

    def _reset(self) -> np.ndarray:
        if self._begun is not None:
            frame, self._begun = self._begun, None
            return frame
        seed, self.seed = self.seed, None
        if self._raw and self._raw.has_lives and not self._raw.ended:  # or only the next life would begin
            self._raw.reset(seed=seed)
        return self._frame(self.env.reset(seed=seed)[0])

    def step(self, action: Action) -> tuple[np.ndarray, float, bool]:
        if SharedState.active is not self._shared:
            self._shared.enter()
        obs, reward, terminated, truncated, _ = self.env.step(self.to_env(action))
        reward, frame, over = (
            float(reward.item() if type(reward) is np.ndarray else reward),
            self._frame(obs),
            bool(terminated),
        )
        if not math.isfinite(reward):
            raise BadInput(f"{self._name} gave the reward {reward}")
        self.timed_out = bool(truncated)
        if self._raw:
            self.raw_reward, self.life_lost = self._raw.take(), False
            if over and self._raw.marks_games and not (self._raw.ended or truncated):
                return self._next_life(self._raw, frame.copy(), reward)
        return frame, reward, over

    def to_env(self, action: Action) -> Action:
        if (box := self._box) is None:
            return self._first_action + action
        given = np.asarray(action, box.dtype)
        return np.minimum(
            np.maximum(given if box.low.ndim == 1 else given.reshape(box.shape), box.low), box.high
        )

    def random_action(self, rng: np.random.Generator) -> Action:
        if (box := self._box) is None:
            return super().random_action(rng)
        bounded = box.bounded_below & box.bounded_above
        uniform = rng.uniform(np.where(bounded, box.low, 0), np.where(bounded, box.high, 0))
        return np.where(bounded, uniform, rng.standard_normal(box.shape)).ravel()

    def frame_of(self, obs: object) -> np.ndarray:
        """Takes the environment's own observation, or an image with its channels moved first."""
        space = self.env.observation_space
        if isinstance(obs, np.ndarray) and obs.shape == self.shape != space.shape and len(self.shape) == 3:
            return self._layout.from_channels_first(obs).reshape(self._frame_shape)
        if isinstance(space, spaces.Box) and (shape := np.asarray(obs).shape) != space.shape:
            raise BadInput(f"an observation must have shape {space.shape}, not {shape}")
        return self._frame(obs).copy()

    def render(self) -> np.ndarray:
        self._shared.enter()
        inner = self.env.unwrapped
        _prepare_to_render()
        mode, inner.render_mode = inner.render_mode, "rgb_array"
        try:
            picture = self.env.render()
        except NotImplementedError:
            picture = None
        except (gymnasium.error.Error, ImportError) as error:
            raise BadInput(f"can't render {self._name}: {error}") from None
        finally:
            inner.render_mode = mode
        if not isinstance(picture, np.ndarray) or picture.shape[2:] != (3,):
            raise BadInput(f"{self._name} has no picture: its render() must give an RGB array")
        return np.array(
            picture if picture.dtype.kind != "f" or picture.max() > 1 else picture * 255, np.uint8
        )

    def _next_life(self, raw: RawRewards, last: np.ndarray, reward: float) -> tuple[np.ndarray, float, bool]:
        """A wrapper ended the episode. Only its reset shows whether the game goes on."""
        resets = raw.resets
        frame = self._frame(self.env.reset()[0])
        if raw.resets != resets:
            self._begun = frame
            return last, reward, True
        self.life_lost = raw.has_lives = True
        return frame, reward, False

    def _frame(self, obs: object) -> np.ndarray:
        flat = self._flat
        try:
            if self._is_vector and (given := np.asarray(obs, self._given_dtype)).shape == self.shape:
                flat[...] = given
            else:
                flat[...] = self._layout.flat(obs).reshape(flat.shape)
            if self.dtype == _BYTES or math.isfinite(
                flat.dot(flat) if len(flat) > 32 else sum(flat.tolist())
            ):
                return self._view
        except ValueError, LookupError, TypeError:
            pass
        space = self.env.observation_space
        raise BadInput(f"{self._name} gave an observation that is not finite, or not in {space}")
