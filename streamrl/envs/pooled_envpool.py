"""Atari and Craftax-Classic, through envpool."""

from functools import cache
from typing import Any

import ale_py
import envpool
import numpy as np
from ale_py import roms

from streamrl.envs.games import CRAFTAX_ACHIEVEMENTS, title
from streamrl.envs.pooled import Played, Pool

# Every option is given, since envpool's "v5" is not ALE's. Lives and clipping are left to `Pool`: envpool's
# own `episodic_life` plays no-ops whose rewards, and even whose game-over, it never reports.
_ATARI = {
    "frame_skip": 4,
    "stack_num": 4,
    "noop_max": 30,
    "use_fire_reset": True,
    "repeat_action_probability": 0.0,
    "full_action_space": False,
    "img_height": 84,
    "img_width": 84,
    "gray_scale": True,
    "use_inter_area_resize": True,
    "episodic_life": False,
    "zero_discount_on_life_loss": False,
    "reward_clip": False,
}


class _EnvPool(Pool):
    def __init__(
        self, task: str, seeds: list[int], max_episode_steps: int, threads: int, **options: Any
    ) -> None:
        self._envs = envpool.make_gymnasium(
            task,
            num_envs=len(seeds),
            seed=seeds,
            num_threads=min(threads, len(seeds)),  # by default it counts the node's cores, not the trial's
            max_episode_steps=max_episode_steps,
            **options,
        )
        self.num_actions = int(self._envs.action_space.n)
        self.protocol = {
            "library": "envpool",
            "version": envpool.__version__,
            "max_episode_steps": max_episode_steps,
        }
        super().__init__(len(seeds))

    def close(self) -> None:
        self._envs.close()


class AtariPool(_EnvPool):
    frame_stack = 4
    clips_rewards = True

    def __init__(self, env: str, seeds: list[int], max_episode_steps: int, threads: int) -> None:
        self._lives = np.zeros(len(seeds), int)
        super().__init__(f"{title(env)}-v5", seeds, max_episode_steps, threads, **_ATARI)
        self.action_after_lost_life = _fire_or_noop(env.partition("/")[2])
        self.protocol |= {"sticky_actions": 0.0, "life_loss_terminal": True, "clipped_rewards": True}

    def _reset(self, envs: np.ndarray) -> np.ndarray:
        obs, info = self._envs.reset(envs)
        self._lives[envs] = info["lives"]
        return obs

    def _play(self, actions: np.ndarray, envs: np.ndarray) -> Played:
        obs, reward, _, timed_out, info = self._envs.step(actions, envs)
        lives = info["lives"]
        life_lost = (lives > 0) & (lives < self._lives[envs])  # some games run on a little after the last
        self._lives[envs] = lives
        return Played(obs, reward, info["terminated"] != 0, timed_out, life_lost)


@cache
def _fire_or_noop(game: str) -> int:
    """envpool doesn't say what its actions mean."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.loadROM(str(roms.get_rom_path(game)))
    actions = ale.getMinimalActionSet()
    return actions.index(ale_py.Action.FIRE) if ale_py.Action.FIRE in actions else 0


class CraftaxPool(_EnvPool):
    columns = ("return", "length", "achievements")

    def __init__(self, env: str, seeds: list[int], max_episode_steps: int, threads: int) -> None:
        from envpool.craftax.registration import CRAFTAX_ORACLE_VERSION

        super().__init__("Craftax-Classic-Symbolic-v1", seeds, max_episode_steps, threads)
        self.protocol["craftax_version"] = CRAFTAX_ORACLE_VERSION  # its rewards changed in 1.6.0

    def _reset(self, envs: np.ndarray) -> np.ndarray:
        return self._envs.reset(envs)[0]

    def _play(self, actions: np.ndarray, envs: np.ndarray) -> Played:
        obs, reward, over, timed_out, self._info = self._envs.step(actions, envs)
        return Played(obs, reward, over, timed_out, np.zeros_like(over))

    def _game(self, env: int) -> tuple:
        earned = [self._info[f"Achievements/{name}"][env] > 0 for name in CRAFTAX_ACHIEVEMENTS]
        return *super()._game(env), sum(1 << bit for bit, is_earned in enumerate(earned) if is_earned)
