"""What the training loop needs of an agent and its environments."""

from pathlib import Path
from typing import Any, Protocol

from streamrl.agents.table import is_batched
from streamrl.settings import Config
from streamrl.spaces import typed


class Learner(Protocol):
    step: int
    protocol: dict[str, Any]  # what makes scores comparable
    episode_columns: tuple[str, ...]

    @property
    def diverged(self) -> bool: ...

    def advance(self, until: int) -> list[tuple]:
        """Trains to at least step `until`, or until it diverges, and returns the episodes that ended.

        How a run is cut into calls never changes its result.
        """

    def evaluate(self, episodes: int) -> list[float]:
        """Whole games' scores. It changes neither training's state nor its random streams."""

    def telemetry(self) -> dict[str, float]:
        """The window since the last call, with the same keys every time."""

    def profile(self) -> list[tuple]:
        """Rows of the profile table since the last call, less their step."""

    def state(self) -> dict[str, Any]:
        """Tensors and plain values only. The last two states returned stay restorable."""

    def restore(self, state: dict[str, Any]) -> bool:
        """Whether this new learner resumes exactly. Raises EOFError if its scratch files are damaged."""

    def final(self) -> dict[str, Any]:
        """`network`, a state dict, and `normalisers`."""

    def close(self) -> None: ...


def make_learner(config: Config, scratch: Path) -> Learner:
    import torch

    settings = typed(config)
    if is_batched(config):
        from streamrl.agents import batched

        torch.set_num_threads(settings.threads)
        return batched.make_learner(settings, scratch)
    from streamrl.agents.streaming_learner import StreamingLearner

    torch.set_num_threads(1)
    return StreamingLearner(settings)
