"""One streaming update: a network, an objective and a rule, on the observations in the model's slots."""

import random
from typing import Any

from streamrl import user_code
from streamrl.agents.objectives import Objective
from streamrl.agents.rules import AGENTS
from streamrl.engine.fused.model import FusedModel, read_layers
from streamrl.engine.model import AutogradModel, Model
from streamrl.engine.networks import Shape, make_network
from streamrl.engine.optimiser import Optimiser
from streamrl.seeds import Stream, derive
from streamrl.settings.base import explore_rate


class StreamingAgent:
    def __init__(self, settings: Any, family: str, shape: Shape, num_actions: int) -> None:
        self.settings, self.num_actions = settings, num_actions
        objective, rule = _parts(settings.agent)
        self.objective = Objective(objective, settings, num_actions)
        self.optimiser = Optimiser(rule, settings, self.objective)
        seed, head, states = (
            derive(settings.seed, Stream.WEIGHTS),
            self.objective.shape,
            len(self.optimiser.states),
        )
        network = make_network(settings, family, shape, head, seed)
        layers = read_layers(network, shape)
        self.model: Model = (
            FusedModel(network, states, layers, head)
            if layers
            else AutogradModel(network, states, shape, head, seed)
        )
        self.steps, self.diverged, self.greedy = 0, False, 0
        self._watkins = getattr(settings, "trace_reset", "episode") != "episode"
        self._random = random.Random(derive(settings.seed, Stream.EXPLORATION))

    def look(self) -> None:
        """Takes in the observation that was written to `model.now`."""
        self.model.forward(self.model.now)
        self._find_greedy()

    def choose(self) -> int:
        return epsilon_greedy(
            self.greedy, self.num_actions, explore_rate(self.settings, self.steps), self._random
        )

    def update(self, action: int, reward: float, terminated: bool, truncated: bool) -> float:
        """Learns from the step to the observation in `model.next`, which then becomes `model.now`."""
        model, now, following = self.model, self.model.now, self.model.next
        discount = 0.0 if terminated else self.settings.gamma
        model.forward(following)
        delta = self.objective.differentiate(
            now.outputs, following.outputs, action, reward, discount, model.gradient
        )
        model.backward()
        if not self.optimiser.step(now.blocks, following.layers, model.stride, delta):
            self.diverged = True
        if terminated or truncated or (self._watkins and action != self.greedy):
            self.optimiser.clear_traces()
        self.steps += 1
        model.advance()
        self._find_greedy()
        return delta

    def state(self) -> dict[str, Any]:
        own = {"steps": self.steps, "diverged": self.diverged, "random": self._random.getstate()}
        return own | {"model": self.model.state(), "optimiser": self.optimiser.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.diverged = state["steps"], state["diverged"]
        self._random.setstate(state["random"])
        self.model.restore(state["model"])
        self.optimiser.restore(state["optimiser"])
        self._find_greedy()

    def _find_greedy(self) -> None:
        self.greedy = self.objective.greedy(self.model.now.outputs)
        if self.greedy < 0:
            self.greedy, self.diverged = 0, True


def epsilon_greedy(greedy: int, num_actions: int, rate: float, source: random.Random) -> int:
    return int(source.random() * num_actions) if source.random() < rate else greedy


def _parts(agent: Any) -> tuple[str, Any]:
    if agent in AGENTS:
        return AGENTS[agent]
    rule = user_code.load(agent) if isinstance(agent, str) else agent
    return rule.objective, rule
