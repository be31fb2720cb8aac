"""Streaming agents for use in anyone's own loop."""

import math
import operator
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from streamrl import user_code
from streamrl.agents import streaming_settings as streaming
from streamrl.agents.streaming_agent import StreamingAgent
from streamrl.agents.table import rule_settings, settings_class
from streamrl.engine.fused.model import FusedModel
from streamrl.engine.model import Slot
from streamrl.engine.networks import Shape
from streamrl.envs.games import FAMILY_BY_IMAGE
from streamrl.errors import BadInput, unknown
from streamrl.jit import kernel
from streamrl.spaces.resolution import complete

# What a trial does around the agent, and a caller's own loop must do itself.
TRIAL_ONLY = {
    *("env", "normalise_observations", "normalise_rewards", "max_episode_steps"),
    *("eval_every", "eval_episodes", "eval_explore", "log_every", "checkpoint_seconds"),
}
_NOT_FINITE, _SAME, _CHANGED = -1, 0, 1


def make_agent(agent: Any, observation_shape: Shape, num_actions: int, **settings: Any) -> Agent:
    """`agent` is a name or a subclass of `Rule`. The observation's shape decides the defaults."""
    shape = tuple(operator.index(side) for side in observation_shape)
    if not shape or min(shape) < 1 or operator.index(num_actions) < 1:
        raise BadInput(f"observation_shape and num_actions must be positive, not {shape} and {num_actions}")
    if isinstance(agent, str) and agent not in streaming.AGENTS and not user_code.is_reference(agent):
        raise unknown("streaming agent", agent, streaming.AGENTS)
    if ignored := sorted(key for key in TRIAL_ONLY if settings.get(key)):
        raise BadInput(f"{ignored[0]} is a setting of `streamrl train`; an agent alone would ignore it")
    return Agent(agent, shape, int(num_actions), settings)


class Agent:
    """Observations are normalised float32, channels first. An agent can be copied and pickled."""

    def __init__(self, agent: Any, shape: Shape, num_actions: int, given: dict[str, Any]) -> None:
        self._arguments, self._shape = (agent, shape, num_actions, given), shape
        cls: Any = settings_class(agent) if isinstance(agent, str) else rule_settings(agent)
        family = FAMILY_BY_IMAGE.get(shape[1:], "gym")
        objects = {key: value for key, value in given.items() if key == "network" and callable(value)}
        plain = {key: value for key, value in given.items() if key not in objects}
        config = complete(cls, plain | {"agent": getattr(agent, "__name__", agent)}, family)
        self.settings = cls(**config | objects | {"agent": agent})
        self._core = StreamingAgent(self.settings, family, shape, num_actions)
        self._place = kernel(_place, self._core.model.now.obs, self._core.model.now.obs)
        self._shared = False  # once the caller holds the network, it may change between any two calls
        self._core.look()

    @property
    def network(self) -> nn.Module:
        self._shared = True
        return self._core.model.network

    @property
    def fused(self) -> bool:
        """Whether the network runs on the fast path, rather than through autograd."""
        return isinstance(self._core.model, FusedModel)

    @property
    def diverged(self) -> bool:
        return self._core.diverged

    def q_values(self, obs: ArrayLike) -> np.ndarray:
        self._look(obs)
        return self._core.objective.q.copy()

    def act(self, obs: ArrayLike) -> int:
        """Explores on the schedule of `explore_steps`, which counts calls to `learn`."""
        self._look(obs)
        return self._core.choose()

    def learn(
        self,
        obs: ArrayLike,
        action: int,
        reward: float,
        next_obs: ArrayLike,
        terminated: bool,
        truncated: bool = False,
    ) -> float:
        """One update. Returns the TD error."""
        core, action, reward = self._core, operator.index(action), float(reward)
        if not 0 <= action < core.num_actions:
            raise BadInput(f"action must be from 0 to {core.num_actions - 1}, not {action}")
        if not math.isfinite(reward):
            raise BadInput(f"reward must be finite, not {reward}")
        self._write("next_obs", next_obs, core.model.next)
        self._look(obs)
        delta = core.update(action, reward, terminated, truncated)
        if core.diverged:
            warnings.warn(
                "the agent has diverged: its values are no longer finite", RuntimeWarning, stacklevel=2
            )
        return delta

    def telemetry(self) -> dict[str, float]:
        """Of the updates since the last call."""
        return self._core.optimiser.telemetry()

    def __reduce__(self) -> tuple:
        self._core.model.adopt()
        return Agent, self._arguments, self._core.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._core.restore(state)

    def _look(self, obs: ArrayLike) -> None:
        changed = self._write("obs", obs, self._core.model.now)
        if self._shared:
            self._core.model.adopt()
        if changed or self._shared:
            self._core.look()

    def _write(self, name: str, obs: ArrayLike, slot: Slot) -> bool:
        values = np.asarray(obs, np.float32)
        if values.shape != self._shape:
            raise BadInput(f"{name} must have shape {self._shape}, not {values.shape}")
        outcome = self._place(values.ravel(), slot.obs)
        if outcome == _NOT_FINITE:
            raise BadInput(f"{name} must be finite")
        return outcome == _CHANGED


def _place(source: np.ndarray, target: np.ndarray) -> int:
    finite = same = True
    for i in range(len(source)):
        finite &= abs(source[i]) < math.inf
        same &= source[i] == target[i]
    if not finite:
        return _NOT_FINITE
    if not same:
        for i in range(len(source)):
            target[i] = source[i]
    return _SAME if same else _CHANGED
