"""A user's whole agent, in the place of a `RuleAgent`: its buffers, checks, telemetry and state."""

import math
import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import fields
from functools import partial
from types import SimpleNamespace
from typing import TypedDict

import numpy as np
import torch
from torch import nn

from streamrl.agents.agent import Agent, networks_of, parts_of
from streamrl.agents.objective import Action, StreamingSettings
from streamrl.agents.rule_agent import Learned, RuleAgent
from streamrl.engine import snapshot
from streamrl.engine.diagnostics import dormant_share
from streamrl.engine.fused.reading import hook_tables
from streamrl.engine.model import Shape
from streamrl.engine.network import load_weights
from streamrl.engine.norms import MEASURE_EVERY, Norms, evaluation_copy, norm_of
from streamrl.engine.rule import initialise
from streamrl.engine.variables import outer_variables
from streamrl.envs.actions import Actions
from streamrl.errors import BadInput

# While a whole agent is being made: the defaults of any that it makes with `make_agent`.
OUTER_SETTINGS: ContextVar[Mapping[str, object]] = ContextVar("OUTER_SETTINGS")


class WholeState(TypedDict):
    steps: int
    diverged: bool
    obs: bytes
    errors: tuple[float, int]
    norms: dict[str, float]
    agent: bytes


def instance_of(cls: type[Agent], settings: StreamingSettings, shape: Shape, actions: Actions) -> Agent:
    agent = cls.__new__(cls)
    own = {
        field.name: getattr(settings, field.name) for field in fields(settings) if hasattr(cls, field.name)
    }
    with OUTER_SETTINGS.set({name: own[name] for name in ("seed", "gamma", "steps")}):
        initialise(agent, own, shape, actions)
    return agent


class WholeAgent:
    wants_observations = True

    def __init__(self, cls: type[Agent], settings: StreamingSettings, shape: Shape, actions: Actions) -> None:
        self._agent, self._shape, self._actions = instance_of(cls, settings, shape, actions), shape, actions
        self._name, self._settings = cls.__name__, settings
        self.obs, self.next_obs = np.zeros((2, math.prod(shape)), np.float32)
        self._steps, self.diverged, self._errors = 0, False, (0.0, 0)
        self._norms = Norms(self.networks)
        self._sees_gradients = not self._inner_agents()  # their kernels keep none, and refuse hooks

    @property
    def networks(self) -> dict[str, nn.Module]:
        return networks_of(self._agent)

    def begin(self) -> None:
        self._agent.begin_episode()

    def act(self) -> Action:
        if self._steps or not self._settings.eval_every:
            return self._act(self.obs)
        with self._remembering_nothing():  # refused now, rather than at the first evaluation
            return self._act(self.obs)

    @contextmanager
    def evaluation_episode(self) -> Iterator[None]:
        self._agent.begin_episode()
        with self._remembering_nothing():
            yield

    @contextmanager
    def _remembering_nothing(self) -> Iterator[None]:
        """Without `begin_episode`, what `act` changes would leak into evaluation's next episode."""
        before = _plain_values(self._agent)
        yield
        changed = [name for name, value in _plain_values(self._agent).items() if before.get(name) != value]
        if changed and type(self._agent).begin_episode is Agent.begin_episode:
            raise BadInput(
                f"{self._name}.act changes `{changed[0]}`, and evaluation never calls learn. Define"
                " begin_episode(self) to reset what belongs to one episode; it may just `pass`"
            )

    def learn(self, action: Action, reward: float, terminated: bool, truncated: bool) -> None:
        is_measured = self._steps % MEASURE_EVERY == 0
        with self._norms.measuring(self.networks, self._sees_gradients) if is_measured else nullcontext():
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
            self._load(self._saved())  # refuses what can't be checkpointed now, rather than at a resume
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
        found |= {key: math.nan for key in found if key.startswith("grad_norm") and not self._sees_gradients}
        inner = {part for network in networks for part in network.modules() if part is not network}
        outer = [network for network in networks if network not in inner]
        with (
            self.undone() if any(map(_reaches_out, outer[:1])) else nullcontext(),
            suppress(RuntimeError, TypeError, ValueError, IndexError),  # it may not take observations
            torch.random.fork_rng(devices=[]),
        ):
            found["dormant_share"] = dormant_share(lambda: evaluation_copy(outer[0])(torch.tensor(recent)))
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

    def final(self) -> Learned:
        weights = {name: dict(network.state_dict()) for name, network in self.networks.items()}
        attributes = {self._settings.agent: {"agent": self._saved()}, "": {"learned": self._learned()}}
        return {"network": next(iter(weights.values()), {}), "networks": weights, "attributes": attributes}

    def start_from(self, final: Learned, to_train: bool) -> None:
        """To train, it takes the weights, and the state of each optimiser, under this trial's settings."""
        attributes = final.get("attributes", {})
        if self._settings.agent in attributes and not to_train:
            self._load(attributes[self._settings.agent]["agent"])
            return
        networks, theirs = self.networks, final.get("networks", {})
        if not networks.keys() & theirs.keys():
            raise BadInput(
                f"that trial has the networks {', '.join(theirs)}, and {self._name} {', '.join(networks)}"
            )
        for name in networks.keys() & theirs.keys():
            load_weights(networks[name], theirs[name])
        if "" in attributes:
            self._take(attributes[""]["learned"])

    def _inner_agents(self) -> dict[str, RuleAgent]:
        cores = {name: getattr(part, "_core", None) for name, part in parts_of(self._agent).items()}
        return {name: core for name, core in cores.items() if isinstance(core, RuleAgent)}

    def _learned(self) -> bytes:
        """What a branch takes beside the networks' weights, in a form that other code can read."""
        found: dict[str, tuple[str, object]] = {}
        for name, part in (parts_of(self._agent) | self._inner_agents()).items():
            match part:
                case nn.Module():
                    found[name] = "module", snapshot.arrays_of(part)
                case torch.Tensor(requires_grad=True, is_leaf=True):
                    found[name] = "weights", part.detach()
                case torch.optim.Optimizer():
                    found[name] = type(part).__name__, part.state_dict()
                case RuleAgent():
                    found[name] = "agent", part.final()
        return snapshot.save([SimpleNamespace(found=found)], [])

    def _take(self, learned: bytes) -> None:
        snapshot.restore([source := SimpleNamespace()], [], learned)
        for name, part in (parts_of(self._agent) | self._inner_agents()).items():
            match part, source.found.get(name):
                case nn.Module(), ("module", arrays):
                    snapshot.load_arrays(part, arrays)
                case torch.Tensor(), ("weights", weights):
                    if weights.shape != part.shape:
                        raise BadInput(
                            f"{name} has shape {tuple(weights.shape)} there, and {tuple(part.shape)} here"
                        )
                    part.data.copy_(weights)
                case torch.optim.Optimizer(), (kind, state) if kind == type(part).__name__:
                    part.load_state_dict(state | {"param_groups": part.state_dict()["param_groups"]})
                case RuleAgent(), ("agent", final):
                    part.start_from(final, to_train=True)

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
        return snapshot.save([self._agent], [])

    def _load(self, saved: bytes) -> None:
        snapshot.restore([self._agent], [], saved)


def _reaches_out(network: nn.Module) -> bool:
    """Whether running a copy of it could change anything else."""
    return any(hook_tables(network)) or bool(outer_variables(map(type, network.modules())))


def _plain_values(agent: Agent) -> dict[str, object]:
    """The attributes of the agent and its modules that hold numbers, arrays or containers of those."""

    def plain(value: object) -> object:
        match value:
            case torch.Tensor() | np.ndarray():
                return np.asarray(value.detach() if isinstance(value, torch.Tensor) else value).tobytes()
            case list() | tuple() | deque():
                return [plain(item) for item in value]
            case dict():
                return [plain(item) for item in value.values()]
        return repr(value) if isinstance(value, int | float | str | np.generic) else None

    modules = [part for network in networks_of(agent).values() for part in network.modules()]
    return {
        f"{'self' if owner is agent else f'{type(owner).__name__} {k}'}.{name}": plain(value)
        for k, owner in enumerate((agent, *modules))
        for name, value in vars(owner).items()
    }
