"""Gymnasium's MuJoCo tasks. They are played as any Gymnasium environment is."""

from collections.abc import Mapping
from typing import ClassVar

from streamrl.envs.gym import GymFamily

# A random policy (`random_return` over 100,000 steps), and TD3 on v4, as dojeon-ai/SimbaV2 normalises by it.
_SCORES = {
    "gym/Ant-v5": (-54.2, 3942.0),
    "gym/HalfCheetah-v5": (-285.3, 10574.0),
    "gym/Hopper-v5": (17.3, 3226.0),
    "gym/Humanoid-v5": (112.9, 5165.0),
    "gym/Walker2d-v5": (1.7, 3946.0),
}
_OTHERS = ("HumanoidStandup", "InvertedDoublePendulum", "InvertedPendulum", "Pusher", "Reacher", "Swimmer")


class MuJoCoFamily(GymFamily):
    name, title = "mujoco", "MuJoCo"
    envs = (*_SCORES, *(f"gym/{task}-v5" for task in _OTHERS))
    suites: ClassVar[Mapping[str, tuple[str, ...]]] = {"mujoco": tuple(_SCORES)}
    reference_scores = _SCORES
    scale, scale_meaning = "TD3-normalised", "0 is a random policy, and 1 is TD3's published return"

    def owns(self, env: str) -> bool:
        return env.partition("-v")[0] + "-v5" in self.envs
