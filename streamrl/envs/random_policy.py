"""What a uniformly random policy scores."""

from contextlib import closing
from dataclasses import replace
from functools import cache
from statistics import fmean

import numpy as np

from streamrl import heartbeat
from streamrl.envs.families import make_pool
from streamrl.envs.task import Task
from streamrl.seeds import GlobalRandom
from streamrl.settings import Config


@cache
def random_return(task: Task, steps: int = 20_000) -> float:
    """The mean raw return of seeded, whole games from the task's start, until they add up to `steps`."""
    rng, scores, played = np.random.default_rng(0), [], 0
    with GlobalRandom(0), closing(make_pool(task, [0])) as pool:
        while played < steps:
            heartbeat.beat()
            for _, score, length, *_ in pool.step(pool.random_actions(rng)).games:
                scores.append(score)
                played += length
    return fmean(scores)


def random_return_in(config: Config) -> float:
    """As a trial with these settings would be scored. No training episode outlasts the trial itself."""
    task, steps = Task.from_config(config), int(config["steps"])
    if not 0 < int(config.get("eval_every", 0)) <= steps:
        each = -(-steps // int(config.get("num_envs", 1)))
        task = replace(task, max_episode_steps=min(task.max_episode_steps, each))
    return random_return(task)
