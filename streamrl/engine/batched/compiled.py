"""A default network's forward and backward passes as lists of kernel calls, on the network's own weights."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from streamrl.engine.batched import kernels
from streamrl.engine.batched.layers import PIXEL_SCALE, Constant, SideBySide, Vectors
from streamrl.engine.batched.networks import Observations
from streamrl.engine.fused.lanes import LANES, REGISTER
from streamrl.engine.fused.memory import buffer, round_up
from streamrl.jit import kernel

type Call = Callable[[], object]

_ACTIVATIONS = {nn.ReLU: kernels.RELU, nn.Tanh: kernels.TANH}
_COVERED = (nn.Sequential, nn.Linear, nn.Conv2d, Constant, Vectors, SideBySide, *_ACTIVATIONS)
_PLANS = 16
_kernels: dict[tuple[object, ...], Callable[..., object]] = {}


def covers(network: nn.Module) -> bool:
    return all(isinstance(module, _COVERED) for module in network.modules())


def bind(function: Callable[..., None], *arguments: object, variant: str = "") -> Call:
    """A kernel with its arguments. Each `variant` may have other types."""
    if (function, variant) not in _kernels:
        _kernels[function, variant] = kernel(function, *arguments)
    return partial(_kernels[function, variant], *arguments)


def _tiled(columns: int) -> tuple[Callable[..., None], Callable[..., None]]:
    return kernels.tiled(REGISTER if columns <= REGISTER else LANES)


@dataclass
class _Values:
    """A batch of activations and their gradients. Each sample is a row, of images channels last."""

    batch: int
    shape: tuple[int, int, int]  # height, width, channels
    channels_first: bool = False

    def __post_init__(self) -> None:
        height, width, channels = self.shape
        self.size = height * width * channels
        self.strides = (width, 1, height * width) if self.channels_first else (width * channels, channels, 1)
        self.pitch = round_up(self.size, 32) + 16  # rows a power of two apart would share a set of the cache
        self.values = buffer(self.batch * self.pitch)
        self.gradients = buffer(0 if self.channels_first else len(self.values))  # observations need none

    def rows(self, flat: np.ndarray) -> np.ndarray:
        return flat.reshape(self.batch, self.pitch)

    def corners(self, height: int, width: int, stride: int) -> np.ndarray:
        down, along, _ = self.strides
        return _offsets((self.batch, self.pitch), (height, stride * down), (width, stride * along))


@dataclass
class _Layer:
    module: nn.Module
    source: _Layer | None
    activation: int = kernels.IDENTITY


@dataclass
class _Plan:
    inputs: np.ndarray
    outputs: np.ndarray
    output_gradients: np.ndarray
    forward: list[Call] = field(default_factory=list)
    backward: list[Call] = field(default_factory=list)


class CompiledNetwork:
    """Moves the weights into one buffer, each with its outputs last. The module goes on sharing them."""

    def __init__(self, network: nn.Module, observations: Observations) -> None:
        shape, pixels = observations
        self._layers: list[_Layer] = []
        self._heads = self._read(network, None)
        self._scale = PIXEL_SCALE if pixels else 1.0
        self._shape = (shape[1], shape[2], shape[0]) if observations.are_images else (1, 1, math.prod(shape))
        self.parameters = list(network.parameters())
        self.ends = np.cumsum([0, *(round_up(p.numel(), LANES) for p in self.parameters)])
        self.weights, self.gradients = buffer(self.ends[-1]), buffer(self.ends[-1])
        for parameter, view in zip(self.parameters, self.views(self.weights), strict=True):
            parameter.data = view.copy_(parameter.data)
        self._scratch = buffer(kernels.DEPTH * LANES)
        self._plans: dict[int, _Plan] = {}

    def views(self, flat: np.ndarray) -> Iterator[Tensor]:
        """A buffer like `weights`, as a tensor for each parameter."""
        for p in self.parameters:
            order = (2, 3, 1, 0) if p.dim() == 4 else tuple(reversed(range(p.dim())))
            laid_out = self._part(flat, p).reshape([p.shape[axis] for axis in order])
            yield torch.from_numpy(laid_out.transpose(np.argsort(order)))

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        plan = self._plans.get(len(obs)) or self._plan(len(obs))
        rows = np.ascontiguousarray(obs).reshape(len(obs), -1)
        bind(kernels.to_floats, plan.inputs, rows, self._scale, variant=rows.dtype.char)()
        for call in plan.forward:
            call()
        return plan.outputs.copy()

    def backward(self, output_gradients: np.ndarray) -> None:
        """Fills `gradients`, for the last call."""
        plan = self._plans[len(output_gradients)]
        plan.output_gradients[:] = output_gradients
        for call in plan.backward:
            call()

    def _read(self, module: nn.Module, source: _Layer | None) -> list[_Layer]:
        """Lists the layers of `module`, and gives those that make its output."""
        if isinstance(module, SideBySide):
            return [head for branch in module for head in self._read(branch, source)]
        if isinstance(module, nn.Linear | nn.Conv2d | Constant):
            self._layers.append(_Layer(module, source))
            return self._layers[-1:]
        if source and type(module) in _ACTIVATIONS:
            source.activation = _ACTIVATIONS[type(module)]
        last = [source] if source else []
        for child in module.children():
            last = self._read(child, last[0] if last else None)
        return last

    def _part(self, flat: np.ndarray, parameter: object) -> np.ndarray:
        n = next(n for n, other in enumerate(self.parameters) if other is parameter)
        return flat[self.ends[n] :][: self.parameters[n].numel()]

    def _plan(self, batch: int) -> _Plan:
        widths = [len(self._part(self.weights, head.module.bias)) for head in self._heads]
        inputs, outputs = (
            _Values(batch, self._shape, channels_first=True),
            _Values(batch, (1, 1, sum(widths))),
        )
        ends = (outputs.rows(flat)[:, : outputs.size] for flat in (outputs.values, outputs.gradients))
        if len(self._plans) == _PLANS:  # batches of time-outs come in any size
            self._plans.clear()
        plan = self._plans[batch] = _Plan(inputs.rows(inputs.values), *ends)
        first_column = {id(head): sum(widths[:n]) for n, head in enumerate(self._heads)}
        made, cleared = {id(None): inputs}, []
        for layer in self._layers:
            x, units = made[id(layer.source)], len(self._part(self.weights, layer.module.bias))
            size, stride = _window(layer.module, x)
            height, width = (
                (side - extent) // stride + 1 for side, extent in zip(x.shape, size, strict=False)
            )
            y = outputs if id(layer) in first_column else _Values(batch, (height, width, units))
            made[id(layer)] = y
            y_rows = y.corners(height, width, 1) + first_column.get(id(layer), 0)
            forward, backward = self._calls(layer, x, x.corners(height, width, stride), size, y, y_rows)
            plan.forward += forward
            plan.backward[:0] = backward
            cleared += [] if y is outputs else [partial(y.gradients.fill, 0)]
        plan.backward[:0] = cleared
        return plan

    def _calls(
        self,
        layer: _Layer,
        x: _Values,
        corners: np.ndarray,
        size: tuple[int, int],
        y: _Values,
        rows: np.ndarray,
    ) -> tuple[list[Call], list[Call]]:
        """Each of `corners` is where a window of `x` starts, which gives the outputs at one of `rows`."""
        module, has_inputs = layer.module, not isinstance(layer.module, Constant)
        bias, db = (self._part(flat, module.bias) for flat in (self.weights, self.gradients))
        weight, dw = (
            self._part(flat, module.weight) if has_inputs else flat for flat in (self.weights, self.gradients)
        )
        units, channels = len(bias), x.shape[2] * has_inputs
        window = _offsets(*zip((*size, channels), x.strides, strict=True))
        floor, no_bias = (
            0.0 if layer.activation == kernels.RELU else -math.inf,
            buffer(max(units, len(window))),
        )

        def product(*operands: object, columns: int, end: tuple[np.ndarray, bool, float]) -> Call:
            return bind(_tiled(columns)[0], *operands, columns, *end, self._scratch)

        weight_rows, each_unit = _offsets((len(window), units)), _offsets((units, 1))
        if len(rows) == 1 and not isinstance(module, nn.Conv2d):
            forward = [
                bind(kernels.row_product, y.values[rows[0] :], x.values, len(window), weight, bias, floor)
            ]
        else:
            operands = (y.values, rows, x.values, corners, window, weight, weight_rows, 1)
            forward = [product(*operands, columns=units, end=(bias, False, floor))]
        if layer.activation == kernels.TANH:
            forward.append(partial(np.tanh, y.values, y.values))

        activation = (y.gradients, y.values, rows, layer.activation, db)
        backward = [bind(_tiled(units)[1], *activation)]
        if not has_inputs:
            return forward, backward
        operands = (dw, weight_rows, x.values, window, corners, y.gradients, rows, 1)
        backward.append(product(*operands, columns=units, end=(no_bias, False, -math.inf)))
        run = size[1] * channels
        for line in range(size[0] if layer.source else 0):
            operands = (x.gradients[line * x.strides[0] :], corners, y.gradients, rows, each_unit)
            transposed = (weight[line * run * units :], each_unit, units)
            backward.append(product(*operands, *transposed, columns=run, end=(no_bias, True, -math.inf)))
        return forward, backward


def _window(module: nn.Module, x: _Values) -> tuple[tuple[int, int], int]:
    """The size and stride of what each output sees. A dense layer sees all."""
    if isinstance(module, nn.Conv2d):
        return (module.kernel_size[0], module.kernel_size[1]), module.stride[0]
    return x.shape[:2], 1


def _offsets(*axes: tuple[int, int]) -> np.ndarray:
    """Every offset of a grid, from the length and the stride of each axis."""
    offsets = np.zeros((), np.int64)
    for length, stride in axes:
        offsets = offsets[..., None] + stride * np.arange(length)
    return offsets.ravel()
