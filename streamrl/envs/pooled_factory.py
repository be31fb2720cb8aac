"""The pool for an environment's name, and seeds that no other run has."""

import numpy as np

from streamrl.envs.games import family
from streamrl.envs.gym import Gym
from streamrl.envs.gym_names import stored_observation
from streamrl.envs.minatar import MinAtar
from streamrl.envs.pooled import Pool
from streamrl.envs.pooled_serial import SerialPool

# envpool would seed environment i with seed + i, so that runs 0 and 1 shared all but one. Here each run has
# a block of its own: runs whose seeds lie within 2,000 of each other can't overlap in envpool's 31 bits.
_BLOCK, _FOR_TRAINING = 1_000_003, 900_000


def training_seeds(seed: int, num_envs: int, restarts: int) -> list[int]:
    return [_in_block(seed, (restarts * num_envs + env) % _FOR_TRAINING) for env in range(num_envs)]


def evaluation_seed(seed: int, rng: np.random.Generator) -> int:
    return _in_block(seed, int(rng.integers(_FOR_TRAINING, _BLOCK)))


def _in_block(seed: int, index: int) -> int:
    return (seed * _BLOCK + index) % 2**31


def make_pool(env: str, seeds: list[int], max_episode_steps: int, threads: int) -> Pool:
    if family(env) in ("atari", "craftax"):
        from streamrl.envs.pooled_envpool import AtariPool, CraftaxPool  # the others need no envpool

        return (AtariPool if family(env) == "atari" else CraftaxPool)(env, seeds, max_episode_steps, threads)
    if family(env) == "minatar":
        return SerialPool([MinAtar(env, seed) for seed in seeds], bool, max_episode_steps)
    games = [Gym(env, seed, any_image=True) for seed in seeds]
    return SerialPool(games, stored_observation(env)[1], max_episode_steps)
