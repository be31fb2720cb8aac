"""What a streaming algorithm is made of: its settings, its networks, how it acts and what it learns from."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from streamrl.envs.actions import Actions
from streamrl.settings.base import TrialSettings
from streamrl.settings.fields import Config, setting

if TYPE_CHECKING:
    from streamrl.engine.network import Network
    from streamrl.engine.rule import Rule

type Action = int | np.ndarray
type Build = Callable[[str, int], Network]  # from a role and a number of outputs


def _default_network(config: Config) -> bool:
    return config["network"] == "default"


@dataclass(frozen=True, kw_only=True)
class StreamingSettings(TrialSettings):
    families: ClassVar[tuple[str, ...]] = ("minatar", "atari", "gym")

    steps: int = setting(
        100_000, "Agent steps to train for", low=1, minatar=5_000_000, atari=50_000_000, mujoco=2_000_000
    )
    normalise_observations: bool = setting(True, "Standardise each element by its running moments")
    normalise_rewards: bool = setting(True, "Scale rewards by the spread of the discounted return")
    max_episode_steps: int = setting(
        100_000, "Steps after which an episode times out", low=1, high=10**8, atari=27_000
    )


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(StreamingSettings):
    network: Literal["default"] = setting("default", "`FILE.py:name` of your own network", code=True)
    hidden: int | Literal["match"] = setting(
        128,
        "Width of the dense hidden layers, or `match` for C51's weight count",
        low=2,
        high=65_536,
        when=_default_network,
        atari=256,
    )
    sparsity: float = setting(
        0.9, "Share of each unit's inputs that start at zero", low=0, below=1, when=_default_network
    )
    layer_norm: bool = setting(
        True, "Normalise each hidden layer, with no gain or bias", when=_default_network
    )
    activation: Literal["leaky_relu", "relu", "tanh", "gelu", "silu", "elu"] = setting(
        "leaky_relu", "Activation of the hidden layers", when=_default_network
    )
    optimizer: Literal["rule"] = setting(
        "rule",
        "`FILE.py:name` of a torch optimiser, in place of the agent's rule",
        code=True,
        when=lambda c: c["optimizer"] != "rule",
    )


class Objective[S: NetworkSettings, A](ABC):
    """It gives each of its networks a gradient and a TD error. The agent's rule turns those into a step."""

    Settings: ClassVar[type[NetworkSettings]]
    has_traces: ClassVar[bool] = True  # so a rule multiplies by δ. Otherwise `g` is a loss's gradient
    continuous: ClassVar[bool] = False  # whether it also takes continuous actions
    measures: ClassVar[tuple[str, ...]] = ("td_error", "q_value")
    actor: ClassVar[str] = "q"  # the network that chooses actions
    bootstraps: ClassVar[str] = "q"  # the one, if any, whose rule can have the TD target's gradient

    def __init__(self, settings: S, actions: Actions, build: Build, seed: int) -> None:
        self.settings, self.actions = settings, actions
        self.random = random.Random(seed)
        self.steps, self.diverged = 0, False
        self.next_action: int | None = None  # one that is chosen already
        self.sums = [0.0] * len(self.measures)
        self.set_up(build)

    @abstractmethod
    def set_up(self, build: Build) -> None:
        """Builds the networks. The first is the one that estimates values."""

    @staticmethod
    @abstractmethod
    def plain_rule() -> type[Rule]:
        """The rule that only scales by `lr`. A torch optimiser takes its direction."""

    @abstractmethod
    def act(self) -> A:
        """At s."""

    @abstractmethod
    def learn(self, action: A, reward: float, terminated: bool, truncated: bool) -> float:
        """Updates each network from s to s', adds to `sums`, and gives the TD error."""

    @abstractmethod
    def training_action(self, outputs: np.ndarray, source: random.Random) -> A:
        """At other outputs than those of s."""

    def evaluation_action(self, outputs: np.ndarray, source: random.Random) -> A:
        return self.training_action(outputs, source)

    def refresh(self) -> None:  # noqa: B027
        """Called when s or the weights have changed, other than by `learn`."""

    @abstractmethod
    def end_episode(self) -> None:
        """Clears the traces."""

    def telemetry(self) -> dict[str, float]:
        return {}
