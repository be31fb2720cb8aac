"""A default network under Adam, on one core, with no call to torch."""

import math

import numpy as np
import torch
from torch import nn

from streamrl.engine.batched import kernels
from streamrl.engine.batched.base_settings import BatchedSettings
from streamrl.engine.batched.compiled import CompiledNetwork
from streamrl.engine.batched.descent import MOMENTS, Descent, Loss
from streamrl.engine.batched.networks import Observations
from streamrl.engine.batched.passes import bind
from streamrl.engine.batched.tape import Tape
from streamrl.engine.diagnostics import dormant_among
from streamrl.engine.fused.memory import buffer


class CompiledDescent(Descent):
    def __init__(self, network: nn.Module, settings: BatchedSettings, observations: Observations) -> None:
        self._compiled = CompiledNetwork(network, observations)
        self._tape: Tape | None = None
        super().__init__(network, settings, (), graphed=False)

    def _start(self, graphed: bool) -> None:
        compiled = self._compiled
        first, second = (buffer(len(compiled.weights)) for _ in MOMENTS)
        steps = np.zeros(len(self.parameters), np.float32)
        self._arrays = ((compiled.weights, compiled.gradients, first, second), compiled.ends, steps)
        self._moments = [
            dict(zip(("step", *MOMENTS), tensors, strict=True))
            for tensors in zip(
                torch.from_numpy(steps), compiled.views(first), compiled.views(second), strict=True
            )
        ]
        for parameter, gradient in zip(self.parameters, compiled.views(compiled.gradients), strict=True):
            parameter.grad = gradient  # for a user's probe

    def outputs(self, obs: np.ndarray) -> np.ndarray:  # type: ignore[override]
        return self._compiled(obs)

    def step(self, loss: Loss, obs: np.ndarray, *data: np.ndarray) -> np.ndarray:  # type: ignore[override]
        """Every call must have the same loss, and the same shapes."""
        inputs, settings = (self._compiled(obs), *data), self.settings
        self._tape = self._tape or Tape(loss, len(obs), [columns.shape[1] for columns in inputs])
        gradient, measures = self._tape(*inputs)
        self._compiled.backward(gradient)
        row = np.empty(2 * len(self.parameters) + 1 + len(measures), np.float32)
        numbers = (self.step_size, settings.beta0, settings.beta2, settings.eps, settings.max_grad_norm)
        bind(kernels.adam, *self._arrays, tuple(map(float, numbers)), row)()
        row[-len(measures) :] = measures
        return row

    def diagnose(self, obs: np.ndarray) -> tuple[float, float]:  # type: ignore[override]
        sizes = [np.einsum("ij->j", np.abs(layer)) for layer in self._compiled.activations(obs)]
        weights = self._compiled.weights
        return math.sqrt(np.square(weights).sum()), dormant_among(sizes)

    def anneal(self, share: float) -> None:
        self._share = share
