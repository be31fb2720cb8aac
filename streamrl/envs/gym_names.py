"""What a `gym/` name stands for: a registered Gymnasium environment, or a user's own."""

from functools import cache

import gymnasium
import numpy as np

from streamrl import user_code
from streamrl.envs.games import squash
from streamrl.errors import BadInput, unknown


def make_gym(env: str) -> gymnasium.Env:
    name = env.removeprefix("gym/")
    try:
        made = user_code.load(env)() if user_code.is_reference(env) else gymnasium.make(name)
    except gymnasium.error.UnregisteredEnv:
        raise unknown("Gymnasium environment", name, gymnasium.registry) from None
    except (gymnasium.error.Error, ImportError) as error:
        raise BadInput(f"can't make {env}: {error}") from None
    if not isinstance(made, gymnasium.Env):
        raise BadInput(f"{env} must give a gymnasium.Env, not {type(made).__name__}")
    if not isinstance(made.action_space, gymnasium.spaces.Discrete):
        raise BadInput(f"{env} has actions in {made.action_space}; the agents need discrete actions")
    if not made.observation_space.is_np_flattenable:
        raise BadInput(f"{env} has observations in {made.observation_space}; the agents need a fixed size")
    return made


@cache
def stored_observation(env: str) -> tuple[int, type]:
    """The size and the type in which PPO and DQN hold one. Pixels, which run to 255, stay bytes."""
    with make_gym(env) as made:
        space = made.observation_space
    is_pixels = (
        isinstance(space, gymnasium.spaces.Box)
        and len(space.shape) in (2, 3)
        and space.dtype == np.uint8
        and space.high.min() == 255
    )
    return gymnasium.spaces.flatdim(space), np.uint8 if is_pixels else np.float32


def registered_spelling(env: str) -> str:
    """`gym/cartpole-v1` as Gymnasium spells it, so that case and underscores don't matter here either."""
    name = env.removeprefix("gym/")
    if name in gymnasium.registry:
        return env
    return next((f"gym/{known}" for known in gymnasium.registry if squash(known) == squash(name)), env)
