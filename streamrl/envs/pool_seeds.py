"""Seeds for a pool's games that no other run has."""

import numpy as np

# envpool would seed environment i with seed + i, so that runs 0 and 1 shared all but one. Here each run has
# a block of its own: runs whose seeds lie within 2,000 of each other can't overlap in envpool's 31 bits.
_BLOCK, _FOR_TRAINING = 1_000_003, 900_000


def training_seeds(seed: int, num_envs: int, restarts: int) -> list[int]:
    return [_in_block(seed, (restarts * num_envs + env) % _FOR_TRAINING) for env in range(num_envs)]


def evaluation_seed(seed: int, rng: np.random.Generator) -> int:
    return _in_block(seed, int(rng.integers(_FOR_TRAINING, _BLOCK)))


def _in_block(seed: int, index: int) -> int:
    return (seed * _BLOCK + index) % 2**31
