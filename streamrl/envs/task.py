"""What a trial's agent is asked to play."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, Self

type Arguments = Mapping[str, object]

_PREFIX = "env_args."


class _Settings(Protocol):
    @property
    def env(self) -> str: ...

    @property
    def max_episode_steps(self) -> int: ...


@dataclass(frozen=True)
class Task:
    env: str
    args: Arguments = field(default_factory=dict)
    max_episode_steps: int = 27_000

    @classmethod
    def of(cls, settings: _Settings) -> Self:
        return cls(settings.env, dict(getattr(settings, "env_args", {})), settings.max_episode_steps)

    @classmethod
    def from_config(cls, config: Mapping[str, object]) -> Self:
        """From flat settings, in which the arguments are `env_args.KEY`."""
        args = {key.removeprefix(_PREFIX): value for key, value in config.items() if key.startswith(_PREFIX)}
        return cls(str(config["env"]), args, int(str(config.get("max_episode_steps", cls.max_episode_steps))))

    @property
    def game(self) -> str:
        return self.env.partition("/")[2]

    def __hash__(self) -> int:
        return hash((self.env, tuple(sorted(self.args)), self.max_episode_steps))
