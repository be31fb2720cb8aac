"""PPO and DQN, with Adam's reset policies (Ellis et al., "Adam on Local Time")."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamrl.batched.learner import BatchedLearner


def make_learner(settings: Any, scratch: Path) -> "BatchedLearner":
    """The learner that `settings` name. DQN keeps its replay's checkpoints in `scratch`."""
    from streamrl.batched.dqn import DQN
    from streamrl.batched.ppo import PPO
    from streamrl.envs.pooled_factory import make_pool

    pools = partial(
        make_pool, settings.env, max_episode_steps=settings.max_episode_steps, threads=settings.threads
    )
    return DQN(settings, pools, scratch) if settings.agent == "dqn" else PPO(settings, pools)
