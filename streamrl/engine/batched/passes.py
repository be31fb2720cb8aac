"""The kernel calls that take a batch of one size forward and backward through layers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamrl.engine.batched import kernels
from streamrl.engine.fused.lanes import LANES, REGISTER
from streamrl.engine.fused.memory import buffer, round_up
from streamrl.jit import kernel

type Call = Callable[[], object]

_CACHED_FLOATS = 2**18  # the convolutions take images in groups of this size, which stay in the cache
_kernels: dict[tuple[object, str], Callable[..., object]] = {}


def bind(function: Callable[..., None], *arguments: object, variant: str = "") -> Call:
    """A kernel with its arguments. Each `variant` may have other types."""
    if (function, variant) not in _kernels:
        _kernels[function, variant] = kernel(function, *arguments)
    return partial(_kernels[function, variant], *arguments)


@dataclass(eq=False)
class Layer:
    """Each pair is the parameters, with their outputs last, and their gradient. The weight may be empty."""

    source: Layer | None
    weight: tuple[np.ndarray, np.ndarray]
    bias: tuple[np.ndarray, np.ndarray]
    window: tuple[int, int, int] | None  # a convolution's height, width and stride
    activation: int = kernels.IDENTITY


class _Values:
    """A batch of activations and their gradients, with a row for each sample."""

    def __init__(self, batch: int, shape: tuple[int, int, int], channels_first: bool = False) -> None:
        self.shape = height, width, channels = shape
        self.strides = (width, 1, height * width) if channels_first else (width * channels, channels, 1)
        self.pitch = round_up(math.prod(shape), 32) + 16  # a power of two would crowd one set of the cache
        self.values, self.gradients = (buffer(batch * self.pitch).reshape(batch, -1) for _ in range(2))

    def corners(self, samples: int, height: int, width: int, stride: int) -> np.ndarray:
        down, along, _ = self.strides
        return _offsets((samples, self.pitch), (height, stride * down), (width, stride * along))


class Passes:
    """Fill `obs`, call each of `forward`, and read `outputs`. Then fill `output_gradients` for `backward`."""

    def __init__(
        self, layers: Sequence[Layer], obs: np.ndarray, shape: tuple[int, int, int], scale: float
    ) -> None:
        batch, convolutions = len(obs), [layer for layer in layers if layer.window]
        group = min(batch, max(1, _CACHED_FLOATS // math.prod(shape))) if convolutions else batch
        heads = [layer for layer in layers if not any(other.source is layer for other in layers)]
        ends = np.cumsum([0, *(len(head.bias[0]) for head in heads)]).tolist()
        inputs, outputs = _Values(group, shape, channels_first=True), _Values(batch, (1, 1, ends[-1]))
        self.obs = np.empty(obs.shape, obs.dtype)
        self.outputs, self.output_gradients = outputs.values[:, : ends[-1]], outputs.gradients[:, : ends[-1]]
        self._scratch, self._column = buffer(kernels.DEPTH * LANES), dict(zip(heads, ends, strict=False))
        self._made: dict[Layer | None, _Values] = {None: inputs}
        for layer in layers:
            x = self._made[layer.source]
            height, width, stride = layer.window or (*x.shape[:2], 1)
            sides = (x.shape[0] - height) // stride + 1, (x.shape[1] - width) // stride + 1
            self._made[layer] = outputs if layer in heads else _Values(batch, (*sides, len(layer.bias[0])))

        self.forward: list[Call] = []
        self.backward: list[Call] = []
        for start in range(0, batch, group):
            rows = self.obs[start : start + group].reshape(-1, math.prod(shape))
            convert = bind(kernels.to_floats, inputs.values, rows, scale, variant=obs.dtype.char)
            self.forward.append(convert)
            self._add(convolutions, start, start + len(rows), [convert] if group < batch else [])
        self._add([layer for layer in layers if not layer.window], 0, batch, [])

    def activations(self) -> list[np.ndarray]:
        """Each hidden layer's, from the last forward pass, with a column for each unit or channel."""
        hidden = [self._made[layer] for layer in self._made if layer and layer not in self._column]
        return [made.values[:, : math.prod(made.shape)].reshape(-1, made.shape[2]) for made in hidden]

    def _add(self, layers: Sequence[Layer], start: int, end: int, before_backward: list[Call]) -> None:
        """Backward runs in the opposite order, so the last samples begin the sums of the gradients."""
        for layer in layers:
            forward, backward = self._calls(layer, start, end)
            self.forward += forward
            self.backward[:0] = backward
        sources = {layer.source: self._made[layer.source] for layer in layers if layer.source}
        self.backward[:0] = [
            *before_backward,
            *(partial(x.gradients[start:end].fill, 0) for x in sources.values()),
        ]

    def _calls(self, layer: Layer, start: int, end: int) -> tuple[list[Call], list[Call]]:
        (weight, dw), (bias, db) = layer.weight, layer.bias
        source, made, adds = self._made[layer.source], self._made[layer], end < len(self.obs)
        x, dx = (rows[start if layer.source else 0 :].ravel() for rows in (source.values, source.gradients))
        y, dy = (rows[start:end].ravel() for rows in (made.values, made.gradients))
        height, width, stride = layer.window or (*source.shape[:2], 1)
        units, channels = len(bias), source.shape[2] if len(weight) else 0
        # Each of `corners` is where a window of x starts, which gives the outputs at one of `rows` of y.
        corners = source.corners(end - start, *made.shape[:2], stride)
        rows = made.corners(end - start, *made.shape[:2], 1) + self._column.get(layer, 0)
        window = _offsets(*zip((height, width, channels), source.strides, strict=True))
        by_input, by_unit = _offsets((len(window), units)), _offsets((units, 1))
        floor, zeros = 0.0 if layer.activation == kernels.RELU else -math.inf, buffer(units)

        if len(rows) == 1 and not layer.window:
            forward = [bind(kernels.row_product, y[rows[0] :], x, len(window), weight, bias, floor)]
        else:
            forward = [
                self._product(y, rows, x, corners, window, weight, by_input, 1, units, bias, False, floor)
            ]
        if layer.activation == kernels.TANH:
            forward.append(partial(np.tanh, y, y))

        backward = [
            bind(_tiled(units)[1], dy, y, rows, layer.activation, db, adds),
            self._product(dw, by_input, x, window, corners, dy, rows, 1, units, zeros, adds, -math.inf),
        ]
        # A line of a window is contiguous in x, and so is all of a dense layer's.
        lines, run = (height, width * channels) if layer.window else (1, len(window))
        for line in range(lines if layer.source else 0):
            gradient = (dx[line * source.strides[0] :], corners, dy, rows, by_unit)
            transposed = (weight[line * run * units :], by_unit, units)
            backward.append(self._product(*gradient, *transposed, run, buffer(run), True, -math.inf))
        return forward, backward

    def _product(self, *arguments: object) -> Call:
        columns = arguments[8]
        assert isinstance(columns, int)
        return bind(_tiled(columns)[0], *arguments, self._scratch)


def _tiled(columns: int) -> tuple[Callable[..., None], Callable[..., None]]:
    return kernels.tiled(REGISTER if columns <= REGISTER else LANES)


def _offsets(*axes: tuple[int, int]) -> np.ndarray:
    """Every offset of a grid, from the length and the stride of each axis."""
    offsets = np.zeros((), np.int64)
    for length, stride in axes:
        offsets = offsets[..., None] + stride * np.arange(length)
    return offsets.ravel()
