"""A user's whole agent, in the place of a `RuleAgent`: its buffers, checks, telemetry and state."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import fields
from functools import partial
from types import SimpleNamespace
from typing import TypedDict

import numpy as np
import torch
from torch import nn

from streamrl.agents.agent import Agent, networks_of
from streamrl.agents.objective import Action, StreamingSettings
from streamrl.agents.rule_agent import Learned
from streamrl.engine import snapshot
from streamrl.engine.diagnostics import dormant_share
from streamrl.engine.fused.reading import TENSOR_HOOKS
from streamrl.engine.model import Shape
from streamrl.engine.network import load_weights
from streamrl.engine.norms import MEASURE_EVERY, Norms, evaluation_copy, norm_of
from streamrl.envs.actions import Actions
from streamrl.errors import BadInput


class WholeState(TypedDict):
    steps: int
    diverged: bool
    obs: bytes
    errors: tuple[float, int]
    norms: dict[str, float]
    agent: bytes


def instance_of(cls: type[Agent], settings: StreamingSettings, shape: Shape, actions: Actions) -> Agent:
    agent = cls.__new__(cls)
    vars(agent).update(
        {field.name: getattr(settings, field.name) for field in fields(settings) if hasattr(cls, field.name)}
    )
    cls.__init__(agent, shape, actions)
    return agent


class WholeAgent:
    wants_observations = True

    def __init__(self, cls: type[Agent], settings: StreamingSettings, shape: Shape, actions: Actions) -> None:
        self._agent, self._shape, self._actions = instance_of(cls, settings, shape, actions), shape, actions
        self._name, self._settings = cls.__name__, settings
        self.obs, self.next_obs = np.zeros((2, math.prod(shape)), np.float32)
        self._steps, self.diverged, self._errors = 0, False, (0.0, 0)
        self._norms = Norms(self.networks)

    @property
    def networks(self) -> dict[str, nn.Module]:
        return networks_of(self._agent)

    def begin(self) -> None:
        pass

    def act(self) -> Action:
        return self._act(self.obs)

    def learn(self, action: Action, reward: float, terminated: bool, truncated: bool) -> None:
        is_measured = self._steps % MEASURE_EVERY == 0
        with self._norms.measuring(self.networks) if is_measured else nullcontext():
            delta = self._agent.learn(
                self._own(self.obs), action, reward, self._own(self.next_obs), terminated, truncated
            )
        if delta is not None:
            total, count = self._errors
            self._errors = (
                total + abs(delta.item() if isinstance(delta, torch.Tensor) else float(delta)),
                count + 1,
            )
        if not math.isfinite(self._errors[0] + (sum(self._norms.sums.values()) if is_measured else 0)):
            self.diverged = True
        if self._steps == 0:
            self._saved()  # refuses what can't be checkpointed now, rather than minutes from now
        self._steps += 1
        self.obs, self.next_obs = self.next_obs, self.obs

    def end_episode(self) -> None:
        pass

    def policy(self, obs: np.ndarray, seed: int, evaluating: bool = True) -> Callable[[], Action]:
        """Acts on what is in `obs`. Use it within `undone`, if training is to go on."""
        self._agent.training = not evaluating
        for network in self.networks.values() if evaluating else ():
            network.eval()
        return partial(self._act, obs)

    @contextmanager
    def undone(self) -> Iterator[None]:
        saved, diverged = self._saved(), self.diverged
        yield
        self._load(saved)
        self.diverged = diverged

    def telemetry(self, recent: np.ndarray) -> dict[str, float]:
        (total, count), self._errors = self._errors, (0.0, 0)
        networks = list(self.networks.values())
        found = {"td_error": total / (count or math.nan), **self._norms.take(), "dormant_share": math.nan}
        found["weight_norm"] = norm_of(
            {p for network in networks for p in network.parameters() if p.requires_grad}
        )
        # The first network may well take something other than observations.
        with suppress(RuntimeError, TypeError, ValueError, IndexError), torch.random.fork_rng(devices=[]):
            found["dormant_share"] = dormant_share(lambda: evaluation_copy(networks[0])(torch.tensor(recent)))
        return found | {key: float(value) for key, value in self._agent.telemetry().items()}

    def state(self) -> WholeState:
        return {
            "steps": self._steps,
            "diverged": self.diverged,
            "obs": self.obs.tobytes(),
            "errors": self._errors,
            "norms": dict(self._norms.sums),
            "agent": self._saved(),
        }

    def restore(self, state: WholeState) -> None:
        self._steps, self.diverged, self._errors = state["steps"], state["diverged"], state["errors"]
        self.obs[:] = np.frombuffer(state["obs"], np.float32)
        self._norms.sums.update(state["norms"])
        self._load(state["agent"])
        self._agent.steps = self._settings.steps

    def final(self) -> Learned:
        weights = {name: dict(network.state_dict()) for name, network in self.networks.items()}
        attributes: dict[str, bytes | None] = {self._settings.agent: self._saved()}
        return {"network": next(iter(weights.values()), {}), "networks": weights, "attributes": attributes}

    def start_from(self, final: Learned, to_train: bool) -> None:
        """To train, it takes the networks, and the state of each optimiser, under this trial's settings."""
        saved = final.get("attributes", {}).get(self._settings.agent)
        if saved and not to_train:
            self._load(saved)
            return
        networks, theirs = self.networks, final.get("networks", {})
        if not networks.keys() & theirs.keys():
            raise BadInput(
                f"that trial has the networks {', '.join(theirs)}, and {self._name} {', '.join(networks)}"
            )
        for name in networks.keys() & theirs.keys():
            load_weights(networks[name], theirs[name])
        if saved:
            source = type(self._agent).__new__(type(self._agent))
            with self.undone():
                snapshot.restore([source, SimpleNamespace()], [], saved)
            _take_optimizers(vars(source), vars(self._agent))

    def _own(self, obs: np.ndarray) -> np.ndarray:
        return obs.reshape(self._shape).copy()  # an agent may keep it

    def _act(self, obs: np.ndarray) -> Action:
        given, (size, continuous) = self._agent.act(self._own(obs)), self._actions
        action = given.detach().numpy() if isinstance(given, torch.Tensor) else given
        if continuous and np.size(action) == size:
            vector = np.array(action, np.float32).reshape(size)
            self.diverged |= not np.isfinite(vector).all()
            return np.nan_to_num(vector)
        with suppress(TypeError, ValueError):
            if not continuous and 0 <= (index := operator.index(np.asarray(action).item())) < size:
                return index
        wanted = f"{size} numbers" if continuous else f"a whole number from 0 to {size - 1}"
        raise BadInput(f"{self._name}.act must give {wanted}, not {given!r}")

    def _saved(self) -> bytes:
        """Pickling a tensor drops its gradient and its hooks, so they go beside it."""
        parameters = [p for network in self.networks.values() for p in network.parameters()]
        beside = [(p, {name: getattr(p, name) for name in ("grad", *TENSOR_HOOKS)}) for p in parameters]
        return snapshot.save([self._agent, SimpleNamespace(beside=beside)], [])

    def _load(self, saved: bytes) -> None:
        snapshot.restore([self._agent, extras := SimpleNamespace()], [], saved)
        for parameter, values in extras.beside:
            for name, value in values.items():
                if value is not None:
                    setattr(parameter, name, value)


def _take_optimizers(theirs: Mapping[str, object], ours: Mapping[str, object]) -> None:
    for name, optimizer in ours.items():
        source = theirs.get(name)
        if isinstance(optimizer, torch.optim.Optimizer) and type(source) is type(optimizer):
            assert isinstance(source, torch.optim.Optimizer)
            optimizer.load_state_dict(
                source.state_dict() | {"param_groups": optimizer.state_dict()["param_groups"]}
            )
