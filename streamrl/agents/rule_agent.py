"""An objective and a rule, put together on their networks."""

import math
import random
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from typing import NotRequired, TypedDict, cast

import numpy as np
from torch import Tensor, nn

from streamrl.agents.declaring import objective_of
from streamrl.agents.networks import make_network
from streamrl.agents.objective import Action, NetworkSettings
from streamrl.engine import own_optimizer
from streamrl.engine.fused.vectors import buffer
from streamrl.engine.model import Shape
from streamrl.engine.network import Network, NetworkState, OptimizerState
from streamrl.engine.rule import Rule
from streamrl.envs.actions import Actions
from streamrl.errors import BadInput
from streamrl.seeds import Stream, derive
from streamrl.settings.base import OPERATIONAL


class AgentState(TypedDict):
    steps: int
    diverged: bool
    random: tuple[object, ...]
    next_action: int | None
    obs: bytes
    window: tuple[int, list[float]]  # the step at which it began, and the objective's sums
    networks: dict[str, NetworkState]


class Learned(TypedDict):
    """What a finished trial keeps of its agent. Format 1's first release kept `network` alone."""

    network: dict[str, Tensor]
    networks: NotRequired[dict[str, dict[str, Tensor]]]
    optimizer: NotRequired[dict[str, OptimizerState]]
    attributes: NotRequired[dict[str, dict[str, bytes]]]


class RuleAgent:
    """Write s to `obs` and call `begin`. Then each step is `act`, writing s' to `next_obs`, and `learn`."""

    def __init__(
        self,
        rule: type[Rule],
        settings: NetworkSettings,
        family: str,
        shape: Shape,
        actions: Actions,
        modules: Mapping[str, tuple[nn.Module, bool]] = {},
    ) -> None:
        """`modules` are networks that exist already, each with whether it may be fused."""
        self._rule, self._settings, self._family, self._shape = rule, settings, family, shape
        self._actions, self._modules = actions, modules
        self._kind = objective_of(rule)
        self.obs, self.next_obs = buffer(math.prod(shape)), buffer(math.prod(shape))
        self.engines: dict[str, Network] = {}
        self.objective = self._kind(settings, actions, self._build, derive(settings.seed, Stream.EXPLORATION))
        self.act, self._learn = self.objective.act, self.objective.learn
        self._window_began = 0
        self.wants_observations = not all(engine.fused for engine in self.engines.values())

    @property
    def networks(self) -> dict[str, nn.Module]:
        return {role: engine.module for role, engine in self.engines.items()}

    @property
    def diverged(self) -> bool:
        return self.objective.diverged

    def begin(self, weights_too: bool = False) -> None:
        for engine in self.engines.values():
            engine.refresh(weights_too)
        self.objective.refresh()

    def learn(self, action: Action, reward: float, terminated: bool, truncated: bool) -> float:
        delta = self._learn(action, reward, terminated, truncated)
        self.objective.steps += 1
        self.obs, self.next_obs = self.next_obs, self.obs
        return delta

    def end_episode(self) -> None:
        self.objective.end_episode()

    def evaluation_episode(self) -> AbstractContextManager[None]:
        return nullcontext()

    def policy(self, obs: np.ndarray, seed: int, evaluating: bool = True) -> Callable[[], Action]:
        """Acts on what is in `obs`, with a copy of the weights."""
        objective, source = self.objective, random.Random(seed)
        outputs = self.engines[objective.actor].frozen(obs)
        if evaluating:
            return lambda: objective.evaluation_action(outputs(), source)
        return lambda: objective.training_action(outputs(), source)

    def undone(self) -> AbstractContextManager[None]:
        return self.engines[self.objective.actor].undone()

    def telemetry(self, recent: np.ndarray) -> dict[str, float]:
        """The first network's columns have plain names. The others' begin with their role."""
        objective, updates = self.objective, self.objective.steps - self._window_began
        sums, objective.sums, self._window_began = (
            objective.sums,
            [0.0] * len(objective.sums),
            objective.steps,
        )
        found = {
            name: total / (updates or math.nan) for name, total in zip(objective.measures, sums, strict=True)
        }
        for k, (role, engine) in enumerate(self.engines.items()):
            for key, value in engine.telemetry(recent).items():
                if len(self.engines) > 1:
                    key = key.replace("/", f"/{role}.") if "/" in key else f"{role}_{key}" if k else key
                found[key] = value
        return found | objective.telemetry()

    def state(self) -> AgentState:
        objective = self.objective
        return {
            "steps": objective.steps,
            "diverged": objective.diverged,
            "random": objective.random.getstate(),
            "next_action": objective.next_action,
            "obs": self.obs.tobytes(),
            "window": (self._window_began, list(objective.sums)),
            "networks": {role: engine.state() for role, engine in self.engines.items()},
        }

    def restore(self, state: AgentState) -> None:
        objective = self.objective
        objective.steps, objective.diverged = state["steps"], state["diverged"]
        objective.random.setstate(state["random"])
        objective.next_action = state["next_action"]
        self._window_began, sums = state["window"]
        objective.sums = sums[: len(objective.sums)]
        self.obs[:] = np.frombuffer(state["obs"], np.float32)
        for role, engine in self.engines.items():
            engine.restore(state["networks"][role])
        objective.refresh()

    def final(self) -> Learned:
        kept = {role: engine.final(str(self._settings.network)) for role, engine in self.engines.items()}
        return {
            "network": kept[self.objective.actor][0],
            "networks": {role: weights for role, (weights, _, _) in kept.items()},
            "optimizer": {role: optimizer for role, (_, optimizer, _) in kept.items()},
            "attributes": {role: attributes for role, (_, _, attributes) in kept.items()},
        }

    def start_from(self, final: Learned, to_train: bool) -> None:
        networks = final.get("networks", {"q": final["network"]})
        if self.objective.actor not in networks:
            raise BadInput(
                f"that trial has the networks {', '.join(networks)}, and this agent {', '.join(self.engines)}"
            )
        for role in self.engines.keys() & networks.keys():
            optimizer = final.get("optimizer", {}).get(role) if to_train else None
            attributes = final.get("attributes", {}).get(role, {})
            self.engines[role].start_from(networks[role], optimizer, attributes, str(self._settings.network))
        self.objective.refresh()

    def _build(self, role: str, outputs: int) -> Network:
        """A setting such as `actor_lr` takes the place of `lr` for that network."""
        settings, index = self._settings, len(self.engines)
        values = {
            field.name: getattr(settings, field.name)
            for field in fields(settings)
            if field.name not in OPERATIONAL
        }
        own = {key: values[f"{role}_{key}"] for key in values if f"{role}_{key}" in values}
        settings = replace(settings, **own)
        seed = derive(settings.seed, Stream.WEIGHTS, index)
        module, may_fuse = self._modules.get(role) or (
            make_network(settings, self._family, self._shape, self._actions.size, outputs, seed),
            True,
        )
        is_torch = settings.optimizer != "rule"
        self.engines[role] = Network(
            module,
            self._kind.plain_rule() if is_torch else self._rule,
            {"role": role} | values | own,
            [self.obs, self.next_obs],
            self._shape,
            outputs,
            seed=seed,
            has_traces=self._kind.has_traces,
            optimizer=cast(own_optimizer.Settings, settings) if is_torch else None,
            may_fuse=may_fuse,
        )
        if self.engines[role].wants_next_gradient and role != self._kind.bootstraps:
            raise BadInput(
                f"{self._rule.__name__} can't use self.next_g for its {role}, whose target has no gradient"
            )
        return self.engines[role]
