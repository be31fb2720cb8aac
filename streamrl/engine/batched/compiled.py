"""A default network run by kernels, on the module's own weights."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from streamrl.engine.batched import kernels
from streamrl.engine.batched.layers import PIXEL_SCALE, Constant, SideBySide, Vectors
from streamrl.engine.batched.networks import Observations
from streamrl.engine.batched.passes import Layer, Passes
from streamrl.engine.fused.lanes import LANES
from streamrl.engine.fused.memory import buffer, round_up

_ACTIVATIONS = {nn.ReLU: kernels.RELU, nn.Tanh: kernels.TANH}
_COVERED = (nn.Sequential, nn.Linear, nn.Conv2d, Constant, Vectors, SideBySide, *_ACTIVATIONS)
_BATCH_SIZES = 16  # whose passes are kept; time-outs come in batches of any size


def covers(network: nn.Module) -> bool:
    return all(isinstance(module, _COVERED) for module in network.modules())


class CompiledNetwork:
    """Moves the weights into one buffer, each with its outputs last. The module goes on sharing them."""

    def __init__(self, network: nn.Module, observations: Observations) -> None:
        shape, self._scale = observations.shape, PIXEL_SCALE if observations.pixels else 1.0
        self._shape = (shape[1], shape[2], shape[0]) if observations.are_images else (1, 1, math.prod(shape))
        self._parameters = list(network.parameters())
        self.ends = np.cumsum([0, *(round_up(p.numel(), LANES) for p in self._parameters)])
        self.weights, self.gradients = buffer(self.ends[-1]), buffer(self.ends[-1])
        for parameter, view in zip(self._parameters, self.views(self.weights), strict=True):
            parameter.data = view.copy_(parameter.data)
        self._layers: list[Layer] = []
        self._read(network, None)
        self._passes: dict[int, Passes] = {}

    def views(self, flat: np.ndarray) -> Iterator[Tensor]:
        """A buffer like `weights`, as a tensor for each parameter."""
        for p, start in zip(self._parameters, self.ends, strict=False):
            order = (2, 3, 1, 0) if p.dim() == 4 else tuple(reversed(range(p.dim())))
            laid_out = flat[start : start + p.numel()].reshape([p.shape[axis] for axis in order])
            yield torch.from_numpy(laid_out.transpose(np.argsort(order)))

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        if (passes := self._passes.get(len(obs))) is None:
            if len(self._passes) == _BATCH_SIZES:
                self._passes.clear()
            passes = self._passes[len(obs)] = Passes(self._layers, obs, self._shape, self._scale)
        passes.obs[:] = obs
        for call in passes.forward:
            call()
        return passes.outputs.copy()

    def backward(self, output_gradients: np.ndarray) -> None:
        """Fills `gradients`, for the last call."""
        passes = self._passes[len(output_gradients)]
        passes.output_gradients[:] = output_gradients
        for call in passes.backward:
            call()

    def activations(self, obs: np.ndarray) -> list[np.ndarray]:
        self(obs)
        return self._passes[len(obs)].activations()

    def _read(self, module: nn.Module, source: Layer | None) -> Layer | None:
        """Lists the layers of `module`, and gives the last."""
        if isinstance(module, nn.Linear | nn.Conv2d | Constant):
            window = None
            if isinstance(module, nn.Conv2d):
                window = module.kernel_size[0], module.kernel_size[1], module.stride[0]
            weight = self._memory(getattr(module, "weight", None))
            self._layers.append(Layer(source, weight, self._memory(module.bias), window))
            return self._layers[-1]
        if source and type(module) in _ACTIVATIONS:
            source.activation = _ACTIVATIONS[type(module)]
        last = source
        for child in module.children():
            last = self._read(child, source if isinstance(module, SideBySide) else last)
        return last

    def _memory(self, parameter: Tensor | None) -> tuple[np.ndarray, np.ndarray]:
        starts = (start for p, start in zip(self._parameters, self.ends, strict=False) if p is parameter)
        start, size = next(starts, 0), 0 if parameter is None else parameter.numel()
        return self.weights[start : start + size], self.gradients[start : start + size]
