"""Settings of PPO and DQN."""

from dataclasses import dataclass
from typing import Literal

from streamrl.settings.base import TrialSettings
from streamrl.settings.fields import Config, setting


@dataclass(frozen=True, kw_only=True)
class BatchedSettings(TrialSettings):
    steps: int = setting(100_000, "Agent steps to train for", low=1, atari=10_000_000)
    network: Literal["default"] = setting("default", "`FILE.py:name` of your own network", code=True)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "Where the network runs")
    threads: int = setting(1, "Cores for torch and the environments", low=1, high=1024)


AGENTS: dict[str, type[BatchedSettings]] = {"ppo": BatchedSettings, "dqn": BatchedSettings}


def memory_bytes(config: Config) -> int:
    raise NotImplementedError
