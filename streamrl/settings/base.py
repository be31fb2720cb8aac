"""The settings that every trial has. Time is counted in agent steps, never frames."""

from dataclasses import dataclass
from typing import Any, ClassVar

from streamrl.envs.games import FAMILIES
from streamrl.settings.fields import setting

# These change how a trial is run or watched, but not what it learns, so they are not part of its id.
OPERATIONAL = frozenset({"checkpoint_seconds", "log_every", "device", "threads"})


def explore_rate(settings: Any, step: int) -> float:
    start, end, steps = settings.explore_start, settings.explore_end, settings.explore_steps
    return end if step >= steps else start + (end - start) * step / steps


@dataclass(frozen=True, kw_only=True)
class TrialSettings:
    families: ClassVar[tuple[str, ...]] = FAMILIES  # the environments that the agent can train on

    agent: str = setting("", "The agent, or `FILE.py:name` of your own rule", code=True)
    env: str = setting("", "The environment, as `FAMILY/GAME`", code=True)
    steps: int = setting(100_000, "Agent steps to train for", low=1)
    seed: int = setting(0, "Seeds the weights, the exploration and the environments", low=0, below=2**31)
    gamma: float = setting(0.99, "Discount γ", low=0, high=1)
    eval_every: int = setting(0, "Steps between evaluations; 0 is none", low=0, share=True)
    eval_episodes: int = setting(
        10, "Whole games in each evaluation", low=1, high=10_000, when=lambda c: c["eval_every"] != 0
    )
    log_every: int = setting("0.5%", "Steps in each window of telemetry", low=1, share=True)
    checkpoint_seconds: float = setting(300.0, "Longest time between checkpoints", above=0)

    def check(self) -> None:
        """Raises BadInput if settings that are each in range don't go together."""
