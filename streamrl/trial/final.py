"""Finished agents: their weights, and playing them again."""

import os
import tempfile
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, cast

from streamrl import user_code
from streamrl.errors import BadInput
from streamrl.paths import absolute
from streamrl.records import archive
from streamrl.seeds import GlobalRandom, Stream, derive
from streamrl.settings import Config
from streamrl.trial import learner, longer
from streamrl.trial.checkpoints import SCRATCH
from streamrl.trial.learner import Learner

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn


class Weights(TypedDict):
    network: dict[str, Tensor]
    normalisers: dict[str, object]
    config: Config


def load_final(trial_folder: str | os.PathLike[str]) -> Weights:
    """A finished trial's `network` (a state dict), `normalisers` and `config`, from `DIR/trials/ID`."""
    final = archive.read_final(absolute(trial_folder))
    return Weights(
        network=final["network"], normalisers=final["normalisers"], config=final["record"]["config"]
    )


def load_agent(trial_folder: str | os.PathLike[str], seed: int = 0) -> TrainedAgent:
    """The agent of a finished trial, from `DIR/trials/ID`. This runs any code that the folder keeps."""
    return TrainedAgent(absolute(trial_folder), seed)


class TrainedAgent:
    """It plays as it did in evaluation, and learns no more. `seed` is that of its random actions."""

    def __init__(self, trial: Path, seed: int) -> None:
        final = archive.read_final(trial)
        if final["record"]["state"] == "diverged":
            raise BadInput(f"the trial in {trial} diverged, so it has no agent to play")
        user_code.search(trial.parent.parent / "code")
        self.config = final["record"]["config"]
        scratch = tempfile.TemporaryDirectory()
        self._learner = _rebuilt(trial, final, Path(scratch.name))
        self.close = weakref.finalize(self, _close, self._learner, scratch)
        self._policy, self._seed, self._episodes = self._learner.policy(seed), seed, 0
        self._random = GlobalRandom(derive(seed, Stream.GLOBAL_EVALUATION))
        self._is_users = bool(user_code.named_in(self.config))

    @property
    def networks(self) -> dict[str, nn.Module]:
        return dict(self._learner.networks)

    @property
    def network(self) -> nn.Module:
        return next(iter(self.networks.values()))

    def begin_episode(self) -> None:
        """Restarts the time feature, and the memory of an agent that has one."""
        self._episodes += 1
        self._policy = self._learner.policy(derive(self._seed, Stream.EVALUATION, self._episodes))

    def act(self, obs: object) -> int | np.ndarray:
        """The action for one of the environment's raw observations, channels first."""
        with self._random if self._is_users else nullcontext():
            return cast("int | np.ndarray", self._policy(obs))

    def evaluate(self, episodes: int, on_frame: Callable[[np.ndarray], object] | None = None) -> list[float]:
        """Raw returns of whole games: those of the trial's last evaluation, if it had one at its end."""
        return learner.evaluate(self._learner, int(self.config["seed"]), episodes, on_frame)


def _rebuilt(trial: Path, final: archive.Final, scratch: Path) -> Learner:
    config = final["record"]["config"]
    # A Gymnasium environment is met as training left it: at the task reached, with its wrappers' statistics.
    end = longer.end_of(trial, scratch) if longer.has_a_past(config) else None
    config = learner.shrunk(config) if end else learner.shrunk(config, buffer_size=1000)
    with learner.prepare(config):
        made = learner.make_learner(config, scratch / SCRATCH)
        try:
            if end:
                made.restore(end["learner"])
            made.load(final)
        except BaseException:
            made.close()
            raise
    made.step = final["record"]["step"]
    return made


def _close(made: Learner, scratch: tempfile.TemporaryDirectory[str]) -> None:
    made.close()
    scratch.cleanup()
