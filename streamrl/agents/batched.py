"""PPO and DQN, with Adam's reset policies (Ellis et al., "Adam on Local Time")."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from streamrl.engine.batched.settings import memory_bytes
from streamrl.errors import BadInput

if TYPE_CHECKING:
    from streamrl.engine.batched.learner import BatchedLearner


def make_learner(settings: Any, scratch: Path) -> BatchedLearner:
    """The learner that `settings` name. DQN keeps its replay's checkpoints in `scratch`."""
    from streamrl.agents.dqn import DQN
    from streamrl.agents.ppo import PPO
    from streamrl.envs.pooled_factory import make_pool

    # Replay fills slowly, so the system would kill this trial hours from now.
    needed, present = (
        memory_bytes(asdict(settings)),
        psutil.virtual_memory().total + psutil.swap_memory().total,
    )
    if needed > present:
        sizes = "buffer_size or batch_size" if settings.agent == "dqn" else "num_envs or rollout_steps"
        raise BadInput(
            f"{settings.agent} on {settings.env} needs {needed / 1e9:,.1f} GB of memory, and this machine has"
            f" {present / 1e9:,.1f}. Lower {sizes}"
        )
    pools = partial(
        make_pool, settings.env, max_episode_steps=settings.max_episode_steps, threads=settings.threads
    )
    return DQN(settings, scratch, pools) if settings.agent == "dqn" else PPO(settings, scratch, pools)
