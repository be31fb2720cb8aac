"""What a uniformly random policy scores."""

from contextlib import closing
from functools import cache
from statistics import fmean

import numpy as np

from streamrl import heartbeat
from streamrl.envs.families import make_pool
from streamrl.envs.task import Task
from streamrl.seeds import GlobalRandom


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
