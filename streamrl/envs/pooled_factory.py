"""Old names, until their users have moved."""

from streamrl.envs import families
from streamrl.envs.pool_seeds import evaluation_seed, training_seeds  # noqa: F401
from streamrl.envs.pooled import Pool
from streamrl.envs.task import Task


def make_pool(env: str, seeds: list[int], max_episode_steps: int, threads: int) -> Pool:
    return families.make_pool(Task(env, {}, max_episode_steps), seeds, threads)
