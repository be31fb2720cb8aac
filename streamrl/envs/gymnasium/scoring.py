"""Raw rewards, from beneath the wrappers that reshape them."""

from typing import SupportsFloat

import gymnasium
from gymnasium import wrappers

from streamrl.envs.gymnasium.making import layers

# Any other wrapper counts as part of the task, since it may be what defines the reward.
_RESHAPING = (gymnasium.RewardWrapper, wrappers.NormalizeReward)
_MONITOR = "stable_baselines3.common.monitor.Monitor"


class RawRewards(gymnasium.Wrapper):
    """Adds rewards up, since a wrapper above may take several steps for one."""

    def __init__(self, env: gymnasium.Env, marks_games: bool) -> None:
        super().__init__(env)
        self.marks_games = marks_games  # the user records episodes here, so any that end only above are lives
        self.total, self.resets, self.ended, self.has_lives = 0.0, 0, False, False

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[object, dict]:
        self.total, self.resets, self.ended = 0.0, self.resets + 1, False
        return self.env.reset(seed=seed, options=options)

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict]:
        result = self.env.step(action)
        self.total += float(result[1])
        self.ended = result[2] or result[3]
        return result

    def take(self) -> float:
        total, self.total = self.total, 0.0
        return total


def raw_rewards(env: gymnasium.Env) -> RawRewards | None:
    """Finds or inserts it beneath the innermost reward wrapper. None where rewards are raw already."""
    for layer in reversed(layers(env)):
        if isinstance(layer, RawRewards):
            return layer
        if isinstance(layer, _RESHAPING) or _records(layer):
            layer.env = RawRewards(layer.env, any(map(_records, layers(env))))
            return layer.env
    return None


def _records(layer: gymnasium.Env) -> bool:
    """Stable-Baselines3's `Monitor` is known by its name, since that library need not be installed."""
    names = {f"{kind.__module__}.{kind.__name__}" for kind in type(layer).__mro__}
    return _MONITOR in names or isinstance(layer, wrappers.RecordEpisodeStatistics)
