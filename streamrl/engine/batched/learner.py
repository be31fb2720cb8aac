"""What batched agents share as learners of a trial: set-up, evaluation, telemetry and state."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from streamrl import heartbeat
from streamrl.engine import diagnostics, own_optimizer
from streamrl.engine.batched.base_settings import BatchedSettings
from streamrl.engine.batched.device import Array, Step
from streamrl.engine.batched.memory import refuse_unless_it_fits
from streamrl.engine.batched.meter import Meter
from streamrl.engine.batched.model import Model, weights_of
from streamrl.engine.batched.networks import Observations, own_network
from streamrl.engine.batched.normalisers import Normalisers
from streamrl.engine.batched.state import Final, State
from streamrl.envs.families import make_pool
from streamrl.envs.pool_seeds import evaluation_seed, training_seeds
from streamrl.envs.pooled import Pool
from streamrl.envs.task import Task
from streamrl.errors import BadInput

DIAGNOSED_ROWS = 128  # observations on which units count as dormant


class BatchedLearner[S: BatchedSettings](ABC):
    """Every random number of the algorithms comes from `rng` on the host, so devices draw the same ones."""

    Settings: ClassVar[type]
    continuous: ClassVar[bool]  # whether it takes continuous actions too
    measures: ClassVar[tuple[str, ...]]  # what its loss reports
    sized_by: ClassVar[str]  # the settings that decide its memory

    update: Step
    model: Model
    meter: Meter
    normalisers: Normalisers
    networks: dict[str, nn.Module]

    @classmethod
    def settings_type(cls, optimizer: str | None = None) -> type[BatchedSettings]:
        return (
            cls.Settings
            if optimizer in (None, "adam")
            else own_optimizer.settings_for(cls.Settings, optimizer)
        )

    @classmethod
    @abstractmethod
    def memory_bytes(cls, settings: S) -> int:
        """The most that a trial holds in the host's memory, roughly."""

    @classmethod
    def scratch_bytes(cls, settings: S) -> int:
        """The most that a trial keeps on disk beside its checkpoints."""
        return 0

    def __init__(self, settings: S, scratch: Path, num_envs: int, pool: Pool | None) -> None:
        refuse_unless_it_fits(self.memory_bytes(settings), settings, self.sized_by)
        self.settings, self._scratch = settings, scratch
        self.step = self._restarts = 0
        self.rng = np.random.default_rng(settings.seed)
        seeds = training_seeds(settings.seed, num_envs, self._restarts)
        self.pool = pool or make_pool(Task.of(settings), seeds, settings.threads)
        self.protocol, self.episode_columns = self.pool.protocol, ("step", *self.pool.columns)
        try:
            self._build()
        except BaseException:
            self.pool.close()
            raise

    @abstractmethod
    def _build(self) -> None:
        """Makes the normalisers, calls `_build_model`, and makes all else that follows the pool's spaces."""

    @abstractmethod
    def _default_network(self, observations: Observations) -> nn.Module: ...

    @abstractmethod
    def _train(self) -> list[tuple]:
        """Takes the fewest steps that the agent can, and returns the rows of the games that ended."""

    @abstractmethod
    def _actions(self, outputs: np.ndarray, rng: np.random.Generator, evaluating: bool) -> np.ndarray: ...

    @abstractmethod
    def _recent_observations(self) -> Array:
        """Up to DIAGNOSED_ROWS of them, drawn without `rng`."""

    @abstractmethod
    def _named_networks(self) -> dict[str, nn.Module]:
        """Those that learn."""

    def _build_model(self, outputs: int, period_updates: int, target: bool = False) -> None:
        obs = torch.tensor(self.normalisers.observations(self.pool.obs))
        observations = Observations(tuple(obs.shape[1:]), self.pool.pixels and obs.dtype == torch.uint8)

        def network() -> nn.Module:
            if self.settings.network == "default":
                return self._default_network(observations)
            return own_network(self.settings.network, obs, observations.pixels, outputs)

        self.model = Model(network, observations, self.settings, target)
        self.networks = self._named_networks()
        layers = diagnostics.layer_names(self.networks)
        self.networks |= {"target": self.model.target} if self.model.target else {}
        tensors = [layers[id(parameter)] for parameter in self.model.descent.parameters]
        self.meter = Meter(self.measures, tensors, period_updates, self.model.zeros)

    @property
    def network(self) -> nn.Module:
        return self.model.network

    @property
    def diverged(self) -> bool:
        return self.meter.diverged_at is not None

    def advance(self, until: int) -> list[tuple]:
        games: list[tuple] = []
        with self.model.training():
            while self.step < until and self.meter.diverged_at is None:
                games += self._train()
        self.meter.collect()
        if self.meter.diverged_at is not None:
            self.step = self.meter.diverged_at  # the meter hears of it some updates late
        return [game for game in games if game[0] <= self.step]

    @property
    def exact(self) -> bool:
        return self.pool.exact

    def observations(self) -> Tensor:
        """A batch of recent ones, as the networks take them."""
        return torch.as_tensor(self._recent_observations(), device=self.model.device)

    def unfinished(self) -> list[tuple[float, int]]:
        return self.pool.unfinished()

    def evaluate(self, episodes: int, on_frame: Callable[[np.ndarray], object] | None = None) -> list[float]:
        rng = np.random.default_rng([self.settings.seed, self.step, 1])
        scores: list[float] = []
        pool = self.pool.for_evaluation(evaluation_seed(self.settings.seed, rng))
        with closing(pool), self.model.undisturbed(self.step), self.model.evaluating():
            while len(scores) < episodes:
                heartbeat.beat()
                if on_frame:
                    on_frame(pool.render())
                scores += [score for _, score, *_ in pool.step(self._act_on(pool.obs, rng, True)).games]
        return scores

    def policy(self, seed: int) -> Callable[[object], object]:
        """From an environment's own observation to its action, as in evaluation, with today's weights."""
        rng, network, scales = (
            np.random.default_rng(seed),
            self.model.frozen(),
            copy.deepcopy(self.normalisers),
        )

        def act(raw: object) -> object:
            outputs = network(scales.observations(self.pool.observe(raw)[None]))
            return self.pool.to_env(self._actions(outputs, rng, True)[0])

        return act

    def telemetry(self) -> dict[str, float]:
        diagnosed = self.model.diagnose(self._recent_observations())
        return self.meter.window() | {"step_size": self.model.descent.step_size} | diagnosed

    def profile(self) -> list[tuple]:
        return self.meter.profile()

    def state(self) -> State:
        state: State = {
            "step": self.step,
            "network": weights_of(self.network),
            "optimizer": self.model.descent.state(),
            "normalisers": self.normalisers.state(),
            "meter": self.meter.state(),
            "rng": json.dumps(self.rng.bit_generator.state),
            "torch_rng": dict(self.model.random.states),
            "restarts": self._restarts,
            "pool": self.pool.state(),
        }
        if self.model.target:
            state["target"] = weights_of(self.model.target)
        return state

    def restore(self, state: State) -> bool:
        """Whether all goes on where it was. If the games couldn't be saved, others stand in for them."""
        before = self.pool.obs
        seeds = training_seeds(self.settings.seed, len(before), state["restarts"] + 1)
        exact = self.pool.restore(state["pool"], seeds)
        if (before.shape, before.dtype) != (self.pool.obs.shape, self.pool.obs.dtype):
            self._build()  # the trial began under a version that saw this environment otherwise
        self.step, self._restarts = state["step"], state["restarts"] + (not exact)
        self.model.load_weights(state["network"], state.get("target"))
        whole = self.model.descent.restore(state["optimizer"])
        self.model.random.states |= state["torch_rng"]
        self.normalisers.restore(state.get("normalisers", {}), same_games=exact)
        self.meter.restore(state["meter"])
        self.rng.bit_generator.state = json.loads(state["rng"])
        if not exact:
            rng = np.random.default_rng([self.settings.seed, self.step, 2, self._restarts])
            with self.model.undisturbed(self.step):
                self.pool.catch_up(lambda obs: self._act_on(obs, rng, False))
        return exact and whole

    def final(self) -> Final:
        with self.model.undisturbed(self.step), self.model.evaluating():
            return {
                "network": weights_of(self.network),
                "networks": {name: weights_of(network) for name, network in self.networks.items()},
                "optimizer": self.model.descent.final(),
                "normalisers": self.normalisers.state(),
                "attributes": self.model.attributes(),
            }

    def start_from(self, final: Final) -> None:
        if ("observations" in final["normalisers"]) != ("observations" in self.normalisers.state()):
            raise BadInput(
                "start_from needs the same normalise_observations, as its weights were made for that"
            )
        self.model.start_from(final["network"], final.get("optimizer", {}), final.get("attributes", {}))
        self.normalisers.restore(final["normalisers"], same_games=False)

    def load(self, final: Final) -> None:
        """That agent, to play. A schedule-free optimiser would take its weights back to training's."""
        self.start_from({**final, "optimizer": {}})

    def close(self) -> None:
        self.pool.close()
        del (
            self.update,
            self.model.make,
        )  # they refer back to the learner, whose replay would outlive its trial

    def _act_on(self, obs: np.ndarray, rng: np.random.Generator, evaluating: bool) -> np.ndarray:
        return self._actions(self.model.outputs(self.normalisers.observations(obs)), rng, evaluating)
