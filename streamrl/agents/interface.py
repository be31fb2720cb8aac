"""Streaming agents for use in anyone's own loop."""

import math
import operator
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import cast, overload

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from streamrl import user_code
from streamrl.agents.agent import Agent
from streamrl.agents.declaring import settings_of
from streamrl.agents.objective import Action, NetworkSettings, StreamingSettings
from streamrl.agents.q_learning import ActionValues
from streamrl.agents.rule_agent import AgentState, RuleAgent
from streamrl.agents.stream_sarsa import Sarsa
from streamrl.agents.streaming_learner import check_actions
from streamrl.agents.table import STREAMING, agent_class
from streamrl.agents.whole_agent import OUTER_SETTINGS, instance_of
from streamrl.engine.model import Shape
from streamrl.engine.rule import Rule
from streamrl.envs.actions import Actions
from streamrl.envs.families import FAMILY_BY_IMAGE
from streamrl.errors import BadInput, unknown
from streamrl.jit import kernel
from streamrl.seeds import GlobalRandom, Stream, derive
from streamrl.settings.completion import build, complete

# What a trial does around the agent, and a caller's own loop must do itself.
TRIAL_ONLY = {
    *("env", "env_args", "normalise_observations", "normalise_rewards", "max_episode_steps", "time_feature"),
    *("eval_every", "eval_episodes", "eval_explore", "start_from", "probe"),
    *("log_every", "checkpoint_seconds", "stall_seconds"),
}
_STEPS = 100_000  # a loop's length, where the caller gives none
_NOT_FINITE, _SAME, _CHANGED = -1, 0, 1


@overload
def make_agent[A: Agent](
    agent: type[A],
    observation_shape: Shape,
    num_actions: int | None = None,
    *,
    action_shape: Shape | None = None,
    **settings: object,
) -> A: ...
@overload
def make_agent(
    agent: str | type[Rule],
    observation_shape: Shape,
    num_actions: int | None = None,
    *,
    action_shape: Shape | None = None,
    **settings: object,
) -> StreamingAgent: ...
def make_agent(
    agent: str | type,
    observation_shape: Shape,
    num_actions: int | None = None,
    *,
    action_shape: Shape | None = None,
    **settings: object,
) -> StreamingAgent | Agent:
    """`agent` is a name, or a subclass of `Rule` or `Agent`. The observation's shape decides the defaults.

    Give `num_actions` for discrete actions, or `action_shape` for continuous ones.
    """
    if action_shape is not None and num_actions is None:
        actions = Actions(math.prod(map(operator.index, action_shape)), continuous=True)
    elif num_actions is not None and action_shape is None:
        actions = Actions(operator.index(num_actions))
    else:
        raise BadInput("give either num_actions or action_shape")
    shape = tuple(operator.index(side) for side in observation_shape)
    if not shape or min(*shape, actions.size) < 1:
        raise BadInput(f"observation_shape and the actions must be positive, not {shape} and {actions.size}")
    if isinstance(agent, str) and agent not in STREAMING and not user_code.is_reference(agent):
        raise unknown("streaming agent", agent, STREAMING)
    if ignored := sorted(key for key in settings if key.partition(".")[0] in TRIAL_ONLY and settings[key]):
        raise BadInput(f"{ignored[0]} is a setting of `streamrl train`; an agent alone would ignore it")
    given = {
        **OUTER_SETTINGS.get({}),
        **{key: value for key, value in settings.items() if key not in TRIAL_ONLY},
    }
    cls = agent_class(agent)
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        return StreamingAgent(agent, shape, actions, action_shape, given)
    typed = _resolved(agent, shape, actions, given)
    with GlobalRandom(derive(typed.seed, Stream.GLOBAL_TRAINING)):
        return instance_of(cls, typed, shape, actions)


def _resolved(
    agent: str | type, shape: Shape, actions: Actions, given: Mapping[str, object]
) -> StreamingSettings:
    cls, name, family = agent_class(agent), getattr(agent, "__name__", str(agent)), _family(shape)
    objects = {
        key: value for key, value in given.items() if key in ("network", "optimizer") and callable(value)
    }
    optimizer = given.get("optimizer")
    kind = settings_of(cls, optimizer, is_built_in=cls.__module__.startswith("streamrl.agents."))
    if unread := sorted(given.keys() & set(kind.unread)):
        raise BadInput(f"{unread[0]} has no effect, as {name} never reads it")
    check_actions(cls, name, actions, "action_shape" if actions.continuous else "num_actions")
    if (
        "network" not in given
        and len(shape) == 3
        and shape[0] == shape[1] != shape[2]
        and issubclass(cls, Rule)
    ):
        raise BadInput(
            f"there is no default network for shape {shape}, which has its channels last; put them first"
        )
    plain = {"steps": _STEPS} | {key: value for key, value in given.items() if key not in objects}
    if "network" in objects and (
        unused := sorted(given.keys() & {"hidden", "sparsity", "layer_norm", "activation"})
    ):
        raise BadInput(f"{unused[0]} has no effect on your own network; build it so")
    return replace(build(kind, complete(kind, plain | {"agent": name}, family), family), **objects)  # type: ignore[arg-type]


def _family(shape: Shape) -> str:
    return FAMILY_BY_IMAGE.get(shape[1:], "gym")


class StreamingAgent:
    """Observations are normalised float32, channels first. An agent can be copied and pickled."""

    def __init__(
        self,
        agent: str | type,
        shape: Shape,
        actions: Actions,
        action_shape: Shape | None,
        given: Mapping[str, object],
        modules: Mapping[str, tuple[nn.Module, bool]] = {},
    ) -> None:
        self._arguments = agent, shape, actions, action_shape, given
        self._shape, self._actions, self._action_shape = shape, actions, tuple(action_shape or ())
        self.settings = cast(NetworkSettings, _resolved(agent, shape, actions, given))
        with GlobalRandom(derive(self.settings.seed, Stream.GLOBAL_TRAINING)):
            self._core = RuleAgent(agent_class(agent), self.settings, _family(shape), shape, actions, modules)
        self._place = kernel(_place, self._core.obs, self._core.obs)
        self._shared = bool(modules)  # once the caller holds a network, it may change between any two calls
        self._objective = self._core.objective

    @property
    def networks(self) -> dict[str, nn.Module]:
        """Each on the agent's own memory, by role: `q`, `h`, `actor` or `critic`."""
        self._shared = True
        return self._core.networks

    @property
    def network(self) -> nn.Module:
        """The one that chooses actions."""
        return self.networks[self._objective.actor]

    @property
    def fused(self) -> bool:
        """Whether the networks run on the fast path, rather than through autograd."""
        return all(engine.fused for engine in self._core.engines.values())

    @property
    def diverged(self) -> bool:
        return self._core.diverged

    def q_values(self, obs: ArrayLike) -> np.ndarray:
        if not isinstance(self._objective, ActionValues):
            raise BadInput("an actor-critic has no action values; call agent.networks['critic']")
        self._observe(obs)
        return np.array(self._objective.values(), np.float32)

    def act(self, obs: ArrayLike) -> Action:
        """Explores on a schedule that counts calls to `learn`. A continuous action is not clipped."""
        self._observe(obs)
        action = self._objective.act()
        return action.reshape(self._action_shape) if self._actions.continuous else action

    def learn(
        self,
        obs: ArrayLike,
        action: int | ArrayLike,
        reward: float,
        next_obs: ArrayLike,
        terminated: bool,
        truncated: bool = False,
        next_action: int | None = None,
    ) -> float:
        """One update. Returns the TD error. SARSA needs `next_action`, unless `terminated`."""
        core, objective, checked, reward = (
            self._core,
            self._objective,
            self._checked("action", action),
            float(reward),
        )
        if not math.isfinite(reward):
            raise BadInput(f"reward must be finite, not {reward}")
        if isinstance(objective, Sarsa):
            if next_action is None and not terminated:
                raise BadInput("SARSA needs next_action: the action that will be taken at next_obs")
            next_action = cast(int, self._checked("next_action", next_action or 0))
        elif next_action is not None:
            raise BadInput("only SARSA learns from next_action")
        self._write("next_obs", next_obs, core.next_obs)
        self._observe(obs)
        objective.next_action = next_action
        delta = core.learn(checked, reward, terminated, truncated)
        objective.next_action = None
        if isinstance(objective, ActionValues) and not core.wants_observations:
            objective.values()  # the update has left them, and they may have overflowed
        if objective.diverged:
            warnings.warn(
                "the agent has diverged: its values are no longer finite", RuntimeWarning, stacklevel=2
            )
        return delta

    def telemetry(self) -> dict[str, float]:
        """Of the updates since the last call."""
        return self._core.telemetry(np.zeros((0, *self._shape), np.float32))

    def __reduce__(self) -> tuple[object, ...]:
        """Whoever holds a network and is copied with the agent goes on holding the copy's."""
        if self._shared:
            self._core.begin(weights_too=True)
        modules = {role: (engine.module, engine.fused) for role, engine in self._core.engines.items()}
        return StreamingAgent, (*self._arguments, modules if self._shared else {}), self._core.state()

    def __setstate__(self, state: AgentState) -> None:
        self._core.restore(state)

    def _checked(self, name: str, action: int | ArrayLike) -> Action:
        size, continuous = self._actions
        if continuous:
            vector = np.asarray(action, np.float32)
            if vector.shape != self._action_shape or not math.isfinite(sum(vector.ravel().tolist())):
                raise BadInput(f"{name} must be finite, and have shape {self._action_shape}, not {action!r}")
            return vector.flatten()
        index = operator.index(action)  # type: ignore[arg-type]
        if not 0 <= index < size:
            raise BadInput(f"{name} must be from 0 to {size - 1}, not {index}")
        return index

    def _observe(self, obs: ArrayLike) -> None:
        if self._write("obs", obs, self._core.obs) or self._shared:
            self._core.begin(weights_too=self._shared)

    def _write(self, name: str, obs: ArrayLike, target: np.ndarray) -> bool:
        values = np.asarray(obs, np.float32)
        if values.shape != self._shape:
            raise BadInput(f"{name} must have shape {self._shape}, not {values.shape}")
        outcome = self._place(values.ravel(), target)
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
