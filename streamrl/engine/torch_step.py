"""A torch optimiser in a rule's place. The plain rule's direction, negated, is its gradient."""

import math
from contextlib import nullcontext
from typing import TypedDict

import torch

from streamrl.engine import own_optimizer
from streamrl.engine.model import Model
from streamrl.engine.norms import MEASURE_EVERY, Norms


class TorchState(TypedDict):
    optimizer: dict[str, object]
    updates: int
    norms: dict[str, float]


class TorchStep:
    def __init__(self, model: Model, settings: own_optimizer.Settings) -> None:
        self._model, self._parameters = model, model.parameters()
        self._gradients = [
            torch.from_numpy(model.memory[-1, span]).view(parameter.shape)
            for span, parameter in zip(model.spans.values(), self._parameters, strict=True)
        ]
        self.optimizer = own_optimizer.make(self._parameters, settings)
        own_optimizer.rehearse(self.optimizer)
        self._networks = {"": model.module}
        self._norms, self._updates = Norms(self._networks), 0

    def step(self) -> None:
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient.clone()  # an optimiser may keep it, or change it
        with self._norms.measuring(self._networks) if self._updates % MEASURE_EVERY == 0 else nullcontext():
            self.optimizer.step()
        self._updates += 1
        self._model.adopt()

    def telemetry(self) -> dict[str, float]:
        found = self._norms.take()
        return {key: value for key, value in found.items() if "grad" not in key} | {"step_size": math.nan}

    def state(self) -> TorchState:
        saved = own_optimizer.state_of(self.optimizer)
        return {"optimizer": saved, "updates": self._updates, "norms": dict(self._norms.sums)}

    def restore(self, state: TorchState) -> None:
        own_optimizer.restore(self.optimizer, state["optimizer"])
        self._updates = state["updates"]
        self._norms.sums.update(state["norms"])
