"""What the training loop needs of an agent and its environments."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from streamrl import user_code
from streamrl.agents import table
from streamrl.seeds import GlobalRandom, Stream, derive
from streamrl.settings import Config
from streamrl.spaces import typed

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn

type Row = tuple[float, ...]


class Learner(Protocol):
    step: int
    protocol: dict[str, object]  # what makes scores comparable
    episode_columns: tuple[str, ...]

    @property
    def diverged(self) -> bool: ...

    @property
    def exact(self) -> bool:
        """Whether its state, if restored, would go on as if it had never stopped."""

    @property
    def networks(self) -> Mapping[str, nn.Module]: ...

    def advance(self, until: int) -> list[Row]:
        """Trains to at least step `until`, or until it diverges, and returns the episodes that ended.

        How a run is cut into calls never changes its result.
        """

    def unfinished(self) -> list[tuple[float, int]]:
        """The return and length so far of each episode in progress."""

    def evaluate(self, episodes: int, on_frame: Callable[[np.ndarray], object] | None = None) -> list[float]:
        """Whole games' scores. It changes neither training's state nor its random streams."""

    def policy(self, seed: int) -> Callable[[object], object]:
        """From the environment's raw observation to its action, as in evaluation."""

    def observations(self) -> Tensor:
        """A batch of recent ones, as the networks take them."""

    def telemetry(self) -> dict[str, float]:
        """The window since the last call."""

    def profile(self) -> list[Row]:
        """Rows of the profile table since the last call, less their step."""

    def state(self) -> object:
        """Tensors and plain values only. The last two states returned stay restorable."""

    def restore(self, state: object) -> bool:
        """Whether this new learner resumes exactly. Raises EOFError if its scratch files are damaged."""

    def final(self) -> Mapping[str, object]:
        """The agent, as `records.archive.Final` describes it."""

    def start_from(self, final: Mapping[str, object]) -> None:
        """Takes that agent's weights, optimiser and normalisers. Raises BadInput if they don't fit."""

    def load(self, final: Mapping[str, object]) -> None:
        """Becomes that agent, to play and not to train."""

    def close(self) -> None: ...


def prepare(config: Config) -> GlobalRandom:
    """Starts users' modules afresh, and gives the streams within which to make and train the learner."""
    import torch  # noqa: F401  so that its generator is among them

    seed = int(config["seed"])
    user_code.start(config, derive(seed, Stream.GLOBAL_IMPORT))
    return GlobalRandom(derive(seed, Stream.GLOBAL_TRAINING))


def evaluate(
    learner: Learner, seed: int, episodes: int, on_frame: Callable[[np.ndarray], object] | None = None
) -> list[float]:
    with GlobalRandom(derive(seed, Stream.GLOBAL_EVALUATION, learner.step)):
        return learner.evaluate(episodes, on_frame)


def make_learner(config: Config, scratch: Path) -> Learner:
    return cast(Learner, table.make_learner(typed(config), scratch))


def shrunk(config: Config, **smaller: int) -> Config:
    """For a learner that won't train in earnest: on one core, with those of `smaller` that it has."""
    changes: Config = {"device": "cpu", "threads": 1, **smaller}
    return config | {key: value for key, value in changes.items() if key in config}
