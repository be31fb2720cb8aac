"""What a trial's agent is asked to play."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, Self

from streamrl.settings.env_args import env_args_of

type Arguments = Mapping[str, object]


class _Settings(Protocol):
    @property
    def env(self) -> str: ...

    @property
    def env_args(self) -> Arguments: ...

    @property
    def max_episode_steps(self) -> int: ...


@dataclass(frozen=True)
class Task:
    env: str
    args: Arguments = field(default_factory=dict)
    max_episode_steps: int = 27_000

    @classmethod
    def of(cls, settings: _Settings) -> Self:
        return cls(settings.env, settings.env_args, settings.max_episode_steps)

    @classmethod
    def from_config(cls, config: Mapping[str, object]) -> Self:
        """From flat settings, in which the arguments are `env_args.KEY`."""
        longest = int(str(config.get("max_episode_steps", cls.max_episode_steps)))
        return cls(str(config["env"]), env_args_of(config), longest)

    @property
    def game(self) -> str:
        return self.env.partition("/")[2]

    def __hash__(self) -> int:
        return hash((self.env, tuple(sorted(self.args)), self.max_episode_steps))
