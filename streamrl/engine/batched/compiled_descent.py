"""A default network under Adam, on one core. Only the loss goes through autograd."""

import numpy as np
import torch
from torch import Tensor, nn

from streamrl.engine.batched import kernels
from streamrl.engine.batched.base_settings import BatchedSettings
from streamrl.engine.batched.compiled import CompiledNetwork, bind
from streamrl.engine.batched.descent import MOMENTS, Descent
from streamrl.engine.batched.networks import Observations
from streamrl.engine.fused.memory import buffer


class CompiledDescent(Descent):
    def __init__(self, network: nn.Module, settings: BatchedSettings, observations: Observations) -> None:
        self._compiled = CompiledNetwork(network, observations)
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

    def outputs(self, obs: Tensor) -> Tensor:
        return self._compiled(obs)

    def training_outputs(self, obs: Tensor) -> Tensor:
        self._outputs = self._compiled(obs).requires_grad_()
        return self._outputs

    def step(self, loss: Tensor) -> Tensor:
        self._compiled.backward(torch.autograd.grad(loss, self._outputs)[0].numpy())
        settings, sizes = self.settings, np.empty(2 * len(self.parameters) + 1, np.float32)
        numbers = (self.step_size, settings.beta0, settings.beta2, settings.eps, settings.max_grad_norm)
        bind(kernels.adam, *self._arrays, tuple(map(float, numbers)), sizes)()
        return torch.from_numpy(sizes)

    def anneal(self, share: float) -> None:
        self._share = share
