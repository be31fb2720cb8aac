"""The settings that every trial has. Time is counted in agent steps, never frames."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from streamrl.settings.env_args import EnvArg
from streamrl.settings.fields import FAMILIES, setting

# These change how a trial is run or watched, but not what it learns, so they are not part of its id.
OPERATIONAL = frozenset({"checkpoint_seconds", "stall_seconds", "log_every", "device", "threads"})


class Exploring(Protocol):
    @property
    def explore_start(self) -> float: ...
    @property
    def explore_end(self) -> float: ...
    @property
    def explore_steps(self) -> int: ...


def explore_rate(settings: Exploring, step: int) -> float:
    start, end, steps = settings.explore_start, settings.explore_end, settings.explore_steps
    return end if step >= steps else start + (end - start) * step / steps


@dataclass(frozen=True, kw_only=True)
class TrialSettings:
    families: ClassVar[tuple[str, ...]] = FAMILIES  # the environments that the agent can train on
    own_settings: ClassVar[tuple[str, ...]] = ()  # those whose defaults a user's optimiser declares
    unread: ClassVar[tuple[str, ...]] = ()  # those that a user's agent declares or inherits, and never names
    uncounted_at_default: ClassVar[tuple[str, ...]] = ()  # those that enter the id only once changed

    agent: str = setting("", "The agent, or `FILE.py:name` of your own", code=True)
    env: str = setting("", "The environment, as `FAMILY/GAME`", code=True)
    env_args: Mapping[str, EnvArg] = field(default_factory=dict)
    steps: int = setting(100_000, "Agent steps to train for", low=1)
    seed: int = setting(0, "Seeds the weights, the exploration and the environments", low=0, below=2**31)
    gamma: float = setting(0.99, "Discount γ", low=0, high=1)
    start_from: str = setting(
        "", "A finished trial's folder, whose agent this one begins as", when=lambda c: c["start_from"] != ""
    )
    eval_every: int = setting(0, "Steps between evaluations; 0 is none", low=0, share=True)
    eval_episodes: int = setting(
        10, "Whole games in each evaluation", low=1, high=10_000, when=lambda c: c["eval_every"] != 0
    )
    probe: str = setting(
        "", "`FILE.py:name` of your own measures for each window", code=True, when=lambda c: c["probe"] != ""
    )
    log_every: int = setting("0.5%", "Steps in each window of telemetry", low=1, share=True)
    checkpoint_seconds: float = setting(300.0, "Longest time between checkpoints", above=0)
    stall_seconds: float = setting(1800.0, "How long a trial may make no progress; 0 is for ever", low=0)

    def check(self) -> None:
        """Raises BadInput if settings that are each in range don't go together."""

    def follows_steps(self) -> list[str]:
        """Why a longer run isn't this one continued, beyond any setting that is a share of `steps`."""
        return []
