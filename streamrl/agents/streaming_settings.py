"""Settings of the streaming agents.

Defaults on Atari are Table 2 of Gogianu et al., "Revisiting Adam". On MinAtar they won docs/minatar-study.md.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from streamrl.errors import BadInput
from streamrl.settings.base import TrialSettings
from streamrl.settings.fields import Config, setting

ATOMS, ATARI_ATOMS = 51, 200


def _default_network(config: Config) -> bool:
    return config["network"] == "default"


@dataclass(frozen=True, kw_only=True)
class StreamingSettings(TrialSettings):
    families: ClassVar[tuple[str, ...]] = ("minatar", "atari", "gym")

    steps: int = setting(100_000, "Agent steps to train for", low=1, minatar=5_000_000, atari=50_000_000)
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
    explore_start: float = setting(1.0, "Chance of a random action at first", low=0, high=1)
    explore_end: float = setting(0.01, "Chance of a random action after `explore_steps`", low=0, high=1)
    explore_steps: int = setting("20%", "Steps over which exploration decays", low=0, share=True, atari="5%")
    eval_explore: float = setting(
        0.01, "Chance of a random action in evaluation", low=0, high=1, when=lambda c: c["eval_every"] != 0
    )
    normalise_observations: bool = setting(True, "Standardise each element by its running moments")
    normalise_rewards: bool = setting(True, "Scale rewards by the spread of the discounted return")
    max_episode_steps: int = setting(
        100_000, "Steps after which an episode times out", low=1, high=10**8, atari=27_000
    )


# What each objective adds.


@dataclass(frozen=True, kw_only=True)
class TraceSettings(StreamingSettings):
    trace_reset: Literal["watkins", "episode"] = setting(
        "watkins", "Clear the trace at an episode's end, and under `watkins` after a non-greedy action too"
    )


@dataclass(frozen=True, kw_only=True)
class DQNLossSettings(StreamingSettings):
    loss: Literal["smooth_l1", "mse"] = setting("smooth_l1", "Loss on the TD error")


@dataclass(frozen=True, kw_only=True)
class CategoricalSettings(StreamingSettings):
    atoms: int = setting(ATOMS, "Atoms of the return distribution", low=2, high=4096, atari=ATARI_ATOMS)
    v_min: float = setting(-10.0, "The lowest atom")
    v_max: float = setting(10.0, "The highest atom")

    def check(self) -> None:
        if self.v_min >= self.v_max:
            raise BadInput(f"v_min must be below v_max, not {self.v_min} and {self.v_max}")


@dataclass(frozen=True, kw_only=True)
class QuantileSettings(StreamingSettings):
    quantiles: int = setting(ATOMS, "Quantiles of the return", low=1, high=4096, atari=ATARI_ATOMS)
    huber: float = setting(1.0, "Threshold of the quantile Huber loss", above=0)


OBJECTIVES: dict[str, type[StreamingSettings]] = {
    "td": TraceSettings,
    "dqn": DQNLossSettings,
    "c51": CategoricalSettings,
    "qr": QuantileSettings,
}


# What each update rule adds.


@dataclass(frozen=True, kw_only=True)
class QLambdaSettings(TraceSettings):
    lr: float = setting(1e-4, "Step size η", above=0)
    lam: float = setting(0.8, "Decay λ of the trace", low=0, high=1)


@dataclass(frozen=True, kw_only=True)
class StreamQSettings(QLambdaSettings):
    lr: float = setting(1.0, "Step size η", above=0)
    kappa: float = setting(2.0, "ObGD's scaling κ of the bound on the step size", above=0)


@dataclass(frozen=True, kw_only=True)
class AdaptiveQSettings(QLambdaSettings):
    lr: float = setting(4.6e-4, "Step size η", above=0, minatar=2.2e-3)
    eps: float = setting(0.1, "The optimiser's ε", low=1e-30)
    trace_reset: Literal["watkins", "episode", "watkins_and_variance"] = setting(  # type: ignore[assignment]
        "watkins", "As for the other traces; `watkins_and_variance` clears the variance along with the trace"
    )


@dataclass(frozen=True, kw_only=True)
class AdamSettings(StreamingSettings):
    lr: float = setting(4.6e-5, "Step size η", above=0)
    eps: float = setting(1e-4, "The optimiser's ε", low=1e-30, atari=0.01)
    beta0: float = setting(0.9, "Decay of Adam's first moment", low=0, below=1, atari=0.999)
    beta2: float = setting(0.999, "Decay of Adam's second moment", low=0, below=1)
    adam_reset: Literal["none", "rel", "mr"] = setting(
        "none", "`rel` resets Adam's timestep, and `mr` its moments too"
    )
    adam_reset_every: int = setting(
        1000, "Steps between resets", low=1, share=True, when=lambda c: c["adam_reset"] != "none"
    )


@dataclass(frozen=True, kw_only=True)
class StreamDQNSettings(AdamSettings, DQNLossSettings):
    lr: float = setting(4.6e-5, "Step size η", above=0, atari=2.2e-6)


@dataclass(frozen=True, kw_only=True)
class StreamC51Settings(AdamSettings, CategoricalSettings):
    lr: float = setting(2.2e-4, "Step size η", above=0, atari=4.6e-5)
    beta0: float = setting(0.99, "Decay of Adam's first moment", low=0, below=1, atari=0.999)


@dataclass(frozen=True, kw_only=True)
class StreamQRSettings(AdamSettings, QuantileSettings):
    pass


AGENTS: dict[str, type[StreamingSettings]] = {
    "stream_q": StreamQSettings,
    "adaptive_q": AdaptiveQSettings,
    "q_lambda": QLambdaSettings,
    "stream_dqn": StreamDQNSettings,
    "stream_c51": StreamC51Settings,
    "stream_qr": StreamQRSettings,
}
