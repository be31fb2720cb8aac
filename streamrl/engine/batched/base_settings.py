"""The settings that every batched agent has."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from streamrl.settings.base import TrialSettings
from streamrl.settings.fields import Config, setting


def uses_adam(config: Config) -> bool:
    return config["optimizer"] == "adam"


def uses_default_network(config: Config) -> bool:
    return config["network"] == "default"


@dataclass(frozen=True, kw_only=True)
class BatchedSettings(TrialSettings):
    resets_own_adam: ClassVar[bool] = True  # `adam_reset` reaches a user's Adam or AdamW too

    steps: int = setting(
        100_000,
        "Agent steps to train for",
        low=1,
        minatar=5_000_000,
        atari=10_000_000,
        craftax=10**9,
        mujoco=1_000_000,
    )
    network: Literal["default"] = setting("default", "`FILE.py:name` of your own network", code=True)
    hidden: int = setting(
        64,
        "Width of the dense hidden layers",
        low=1,
        high=65_536,
        when=uses_default_network,
        minatar=128,
        atari=512,
        craftax=256,
    )
    layer_norm: bool = setting(
        False, "A LayerNorm with no gain or bias before each activation", when=uses_default_network
    )
    activation: Literal["relu", "leaky_relu", "tanh", "gelu", "silu", "elu"] = setting(
        "relu", "Of the hidden layers", when=uses_default_network, mujoco="tanh"
    )
    optimizer: Literal["adam"] = setting("adam", "`FILE.py:name` of your own torch optimiser", code=True)
    lr: float = setting(1e-3, "Step size η", above=0)
    eps: float = setting(1e-8, "Adam's ε", low=1e-30, when=uses_adam)
    beta0: float = setting(0.9, "Decay of Adam's first moment", low=0, below=1, when=uses_adam)
    beta2: float = setting(0.999, "Decay of Adam's second moment", low=0, below=1, when=uses_adam)
    adam_reset: Literal["none", "rel", "mr"] = setting(
        "none",
        "When the objective changes, `rel` resets Adam's timestep, and `mr` its moments too",
        when=uses_adam,
    )
    max_grad_norm: float = setting(0.0, "Gradients are clipped to this norm; 0 is no clipping", low=0)
    max_episode_steps: int = setting(
        100_000, "Steps after which an episode times out", low=1, high=10**8, atari=27_000, craftax=10_000
    )
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "Where the network runs")
    threads: int = setting(1, "Cores for torch and the environments", low=1, high=1024)

    @property
    def built_in(self) -> bool:
        """Whether the network and the optimiser are both the package's own."""
        return self.network == "default" and self.optimizer == "adam"
