"""What PPO and DQN share as learners of a trial: set-up, evaluation, telemetry and state."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from streamrl import user_code
from streamrl.engine.batched.descent import Descent
from streamrl.engine.batched.device import (
    RandomStream,
    Step,
    choose_device,
    copied,
    has_graphs,
    keep_freed_memory,
    numerics,
    on_device,
    upload,
)
from streamrl.engine.batched.meter import Meter
from streamrl.engine.batched.networks import Shape, own_network
from streamrl.engine.batched.settings import BatchedSettings, memory_bytes, with_optimizer
from streamrl.envs.pooled import Pool
from streamrl.envs.pooled_factory import evaluation_seed, make_pool, training_seeds

PoolMaker = Callable[[list[int]], Pool]  # from a seed for each environment


class BatchedLearner(ABC):
    """Every random number of the algorithms comes from `rng` on the host, so devices draw the same ones."""

    default_network: Callable[[Shape, int, int], nn.Module]
    extra_outputs: int  # beyond one for each action
    measures: tuple[str, ...]  # what an update reports, after the descent's own measures
    _act: Step
    _update: Step

    Settings: type[BatchedSettings]

    @classmethod
    def settings_type(cls, optimizer: str | None = None) -> type[BatchedSettings]:
        own = optimizer is not None and user_code.is_reference(optimizer)
        return with_optimizer(cls.__name__.lower(), optimizer) if own else cls.Settings

    @classmethod
    def memory_bytes(cls, settings: BatchedSettings) -> int:
        return memory_bytes(asdict(settings))

    def __init__(
        self, settings: BatchedSettings, pools: PoolMaker | None, num_envs: int, period_updates: int
    ) -> None:
        self.settings = settings
        self._make_pool = pools or partial(
            make_pool, settings.env, max_episode_steps=settings.max_episode_steps, threads=settings.threads
        )
        self.device = choose_device(settings.device)
        # Users' code may branch on its data or count in Python, which a graph would silently freeze.
        self._graphed = settings.built_in and has_graphs(self.device)
        keep_freed_memory()
        self.step = 0
        self.rng = np.random.default_rng(settings.seed)
        self._restarts = 0
        self.pool = self._make_pool(training_seeds(settings.seed, num_envs, self._restarts))
        self.protocol, self.episode_columns = self.pool.protocol, ("step", *self.pool.columns)

        self._torch_random = RandomStream(settings.seed, self.device)
        with numerics(settings.threads), self._torch_random:
            self.network = self._make_network().to(self.device).eval()
            self.descent = Descent(self.network, settings, self.device, self._graphed)
        self.meter = Meter(self.measures, period_updates, self.device)

    @abstractmethod
    def _train(self) -> list[tuple]:
        """Takes the fewest steps that the agent can, and returns the rows of the games that ended."""

    @abstractmethod
    def _evaluation_action(self, outputs: np.ndarray, rng: np.random.Generator) -> int: ...

    @property
    def diverged(self) -> bool:
        return self.meter.diverged_at is not None

    def advance(self, until: int) -> list[tuple]:
        games: list[tuple] = []
        with numerics(self.settings.threads), self._torch_random:
            while self.step < until and not self.diverged:
                games += self._train()
        self.meter.collect()
        if self.meter.diverged_at is not None:
            self.step = self.meter.diverged_at  # the meter hears of it some updates late
        return [game for game in games if game[0] <= self.step]

    def evaluate(self, episodes: int) -> list[float]:
        rng = np.random.default_rng([self.settings.seed, self.step, 1])
        pool = self._make_pool([evaluation_seed(self.settings.seed, rng)])
        scores: list[float] = []
        with numerics(self.settings.threads), RandomStream(self.step, self.device):
            while len(scores) < episodes:
                action = self._evaluation_action(self._outputs(pool.obs)[0], rng)
                scores += [score for _, score, *_ in pool.step(np.array([action])).games]
        pool.close()
        return scores

    def telemetry(self) -> dict[str, float]:
        return self.meter.window()

    def profile(self) -> list[tuple]:
        return self.meter.profile()

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "network": copied(dict(self.network.state_dict())),
            "optimizer": self.descent.state(),
            "meter": self.meter.state(),
            "rng": json.dumps(self.rng.bit_generator.state),
            "torch_rng": dict(self._torch_random.states),
            "restarts": self._restarts,
            "pool": self.pool.state(),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Whether the games go on where they were. If they couldn't be saved, new ones start."""
        self.step = state["step"]
        self.network.load_state_dict(state["network"])
        self.descent.restore(state["optimizer"])
        self.meter.restore(state["meter"])
        self.rng.bit_generator.state = json.loads(state["rng"])
        self._torch_random.states |= state["torch_rng"]
        if state["pool"]:
            self.pool.restore(state["pool"])
            return True
        self._restarts = state["restarts"] + 1
        self.pool.close()
        self.pool = self._make_pool(training_seeds(self.settings.seed, len(self.pool.obs), self._restarts))
        return False

    def final(self) -> dict[str, Any]:
        return {"network": copied(dict(self.network.state_dict())), "normalisers": {}}

    def close(self) -> None:
        self.pool.close()
        del self._act, self._update  # they refer back to the learner, whose replay would outlive its trial

    def _make_network(self) -> nn.Module:
        obs, actions = self.pool.obs, self.pool.num_actions
        if self.settings.network == "default":
            return self.default_network(obs.shape[1:], actions, self.settings.hidden)
        return own_network(self.settings.network, torch.tensor(obs), actions + self.extra_outputs)

    def _on_device(self, function: Step) -> Step:
        return on_device(function, self.device, self._graphed)

    @torch.no_grad()
    def _outputs(self, obs: np.ndarray) -> np.ndarray:
        return self.network(upload(obs, self.device)).cpu().numpy()

    def _training_outputs(self, obs: torch.Tensor) -> torch.Tensor:
        """A user's dropout or batch normalisation is in training mode for the loss alone."""
        if self.settings.network == "default":
            return self.network(obs)
        outputs = self.network.train()(obs)
        self.network.eval()
        return outputs
