"""An old name, until its users have moved to the table of agents."""

from dataclasses import fields
from pathlib import Path

from streamrl.agents.dqn import DQN
from streamrl.agents.ppo import PPO


def make_learner(settings, scratch: Path):  # type: ignore[no-untyped-def]
    cls = DQN if settings.agent == "dqn" else PPO
    given = {field.name: getattr(settings, field.name) for field in fields(settings)}
    return cls(cls.settings_type(settings.optimizer)(**given), scratch)
