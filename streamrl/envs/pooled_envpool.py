"""Atari and Craftax-Classic, through envpool."""

import copy
from collections.abc import Sequence
from functools import cache

import ale_py
import envpool
import numpy as np
from ale_py import roms

from streamrl.envs.actions import Actions
from streamrl.envs.craftax import CRAFTAX_ACHIEVEMENTS
from streamrl.envs.pooled import Played, Pool, PoolState
from streamrl.envs.task import Task

# Every option is given, since envpool's "v5" is not ALE's. Lives and clipping are left to `Pool`: envpool's
# own `episodic_life` plays no-ops whose rewards, and even whose game-over, it never reports.
_ATARI = {
    "frame_skip": 4,
    "stack_num": 4,
    "noop_max": 30,
    "use_fire_reset": True,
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
    """envpool can't save its games."""

    def __init__(self, task: Task, name: str, seeds: Sequence[int], threads: int, **options: object) -> None:
        self._name, self._threads = name, threads
        self._options = options | {"max_episode_steps": task.max_episode_steps, "render_mode": "rgb_array"}
        self._start(seeds)
        self.actions = Actions(int(self._envs.action_space.n))
        self.protocol = {
            "library": "envpool",
            "version": envpool.__version__,
            "max_episode_steps": task.max_episode_steps,
        }

    def for_evaluation(self, seed: int) -> Pool:
        other = copy.copy(self)
        other._start([seed])
        return other

    def render(self) -> np.ndarray:
        return np.asarray(self._envs.render(env_ids=[0]))[0]

    def close(self) -> None:
        self._envs.close()

    def _restore(self, state: PoolState, seeds: Sequence[int]) -> bool:
        self.close()
        self._start(seeds)
        return False

    def _start(self, seeds: Sequence[int]) -> None:
        threads = min(self._threads, len(seeds))  # by default it counts the node's cores, not the trial's
        self._envs = envpool.make_gymnasium(
            self._name, num_envs=len(seeds), seed=list(seeds), num_threads=threads, **self._options
        )
        super().__init__(len(seeds))


class AtariPool(_EnvPool):
    frame_stack = 4
    clips_rewards = True

    def __init__(self, task: Task, name: str, seeds: Sequence[int], threads: int, sticky: float) -> None:
        super().__init__(task, name, seeds, threads, repeat_action_probability=sticky, **_ATARI)
        self.action_after_lost_life = _fire_or_noop(task.game)
        self.protocol |= {"sticky_actions": sticky, "life_loss_terminal": True, "clipped_rewards": True}

    def _start(self, seeds: Sequence[int]) -> None:
        self._lives = np.zeros(len(seeds), int)
        super()._start(seeds)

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

    def __init__(self, task: Task, name: str, seeds: Sequence[int], threads: int) -> None:
        from envpool.craftax.registration import CRAFTAX_ORACLE_VERSION

        super().__init__(task, name, seeds, threads)
        self.protocol["craftax_version"] = CRAFTAX_ORACLE_VERSION  # its rewards changed in 1.6.0

    def _reset(self, envs: np.ndarray) -> np.ndarray:
        return self._envs.reset(envs)[0]

    def _play(self, actions: np.ndarray, envs: np.ndarray) -> Played:
        obs, reward, over, timed_out, self._info = self._envs.step(actions, envs)
        return Played(obs, reward, over, timed_out, np.zeros_like(over))

    def _game(self, env: int) -> tuple:
        row = self._info["env_id"].tolist().index(env)
        earned = [self._info[f"Achievements/{name}"][row] > 0 for name in CRAFTAX_ACHIEVEMENTS]
        return *super()._game(env), sum(1 << bit for bit, is_earned in enumerate(earned) if is_earned)
