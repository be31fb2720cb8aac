"""A loss that is written for torch, recorded once for one row, and then run and differentiated by a kernel.

On a small batch, autograd takes longer over the loss than the kernels take over the whole network.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from streamrl.jit import kernel

_CONSTANT, _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _EXP, _LOG, _MAXIMUM, _UNEQUAL = range(9)
_BLOCK = 64  # rows at a time


class _Operation(NamedTuple):
    kind: int
    a: int
    b: int


class _Recording:
    """Node n is input n, and then the result of each operation."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.operations: list[_Operation] = []
        self.constants: list[float] = []

    def node(self, kind: int, a: int, b: int) -> int:
        self.operations.append(_Operation(kind, a, b))
        return self.inputs + len(self.operations) - 1

    def constant(self, value: float) -> int:
        self.constants.append(value)
        return self.node(_CONSTANT, len(self.constants) - 1, 0)


def _binary(kind: int, reflected: bool = False) -> Callable[[Columns, Columns | float], Columns]:
    def method(self: Columns, other: Columns | float) -> Columns:
        theirs = other.nodes if isinstance(other, Columns) else [self.recording.constant(other)]
        pairs = np.broadcast_arrays(*((theirs, self.nodes) if reflected else (self.nodes, theirs)))
        return Columns(self.recording, [self.recording.node(kind, a, b) for a, b in zip(*pairs, strict=True)])

    return method


class Columns:
    """Stands in for a tensor of shape (batch, columns), with those of its methods that keep rows apart."""

    def __init__(self, recording: _Recording, nodes: Sequence[int]) -> None:
        self.recording, self.nodes = recording, nodes

    __add__ = __radd__ = _binary(_ADD)
    __sub__, __rsub__ = _binary(_SUBTRACT), _binary(_SUBTRACT, reflected=True)
    __mul__ = __rmul__ = _binary(_MULTIPLY)
    __truediv__, maximum, ne = _binary(_DIVIDE), _binary(_MAXIMUM), _binary(_UNEQUAL)

    def __neg__(self) -> Columns:
        return self * -1.0

    def size(self, dim: int) -> int:
        return len(self.nodes)

    def long(self) -> Columns:
        return self

    def exp(self) -> Columns:
        return Columns(self.recording, [self.recording.node(_EXP, node, node) for node in self.nodes])

    def log(self) -> Columns:
        return Columns(self.recording, [self.recording.node(_LOG, node, node) for node in self.nodes])

    def square(self) -> Columns:
        return self * self

    def abs(self) -> Columns:
        return self.maximum(-self)

    def minimum(self, other: Columns | float) -> Columns:
        return -(-self).maximum(-other)

    def clamp(self, low: Columns | float, high: Columns | float) -> Columns:
        return self.maximum(low).minimum(high)

    def split(self, size: int, dim: int) -> list[Columns]:
        return [Columns(self.recording, self.nodes[i : i + size]) for i in range(0, len(self.nodes), size)]

    def sum(self, dim: int, keepdim: bool) -> Columns:
        return reduce(operator.add, self.split(1, dim))

    def amax(self, dim: int, keepdim: bool) -> Columns:
        return reduce(Columns.maximum, self.split(1, dim))

    def log_softmax(self, dim: int) -> Columns:
        shifted = self - self.amax(dim, keepdim=True)
        return shifted - shifted.exp().sum(dim, keepdim=True).log()

    def gather(self, dim: int, index: Columns) -> Columns:
        return reduce(operator.add, (x * (1 - index.ne(j)) for j, x in enumerate(self.split(1, dim))))


class Tape:
    """`loss` takes columns of these widths, and gives a column to minimise and then columns to measure."""

    def __init__(self, loss: Callable[..., Sequence[object]], batch: int, widths: Sequence[int]) -> None:
        recording, ends = _Recording(sum(widths)), np.cumsum([0, *widths]).tolist()
        spans = list(pairwise(ends))
        results = cast("Sequence[Columns]", loss(*(Columns(recording, range(*span)) for span in spans)))
        table = np.zeros((batch, recording.inputs), np.float32)
        self._inputs = [table[:, start:end] for start, end in spans]
        self._results = np.zeros((batch, widths[0]), np.float32), np.zeros(len(results) - 1, np.float32)
        self._arguments = (
            table,
            np.array(recording.operations),
            np.array(recording.constants, np.float32),
            np.array([result.nodes[0] for result in results]),
            np.zeros((2, recording.inputs + len(recording.operations), _BLOCK), np.float32),
            *self._results,
        )
        self._run = kernel(_run, *self._arguments)

    def __call__(self, *inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean loss's gradient by the first input, and the mean measures. Each call overwrites them."""
        for columns, given in zip(self._inputs, inputs, strict=True):
            columns[:] = given
        self._run(*self._arguments)
        return self._results


def _run(
    table: np.ndarray,
    operations: np.ndarray,
    constants: np.ndarray,
    results: np.ndarray,
    memory: np.ndarray,
    gradient: np.ndarray,
    means: np.ndarray,
) -> None:
    (batch, inputs), x, dx = table.shape, memory[0], memory[1]
    means.fill(0)
    for top in range(0, batch, _BLOCK):
        rows = min(_BLOCK, batch - top)
        for n in range(inputs):
            for i in range(rows):
                x[n, i] = table[top + i, n]
        for n in range(len(operations)):
            kind, a, b = operations[n, 0], operations[n, 1], operations[n, 2]
            if kind == _CONSTANT:
                x[inputs + n].fill(constants[a])
            else:
                _forward(kind, x[inputs + n], x[a], x[b], rows)
        for n in range(len(means)):
            for i in range(rows):
                means[n] += x[results[1 + n], i]
        dx.fill(0)
        dx[results[0]].fill(1 / batch)
        for n in range(results[0] - inputs, -1, -1):
            kind, a, b = operations[n, 0], operations[n, 1], operations[n, 2]
            if kind != _CONSTANT:
                _backward(kind, x[inputs + n], x[a], x[b], dx[inputs + n], dx[a], dx[b], rows)
        for i in range(rows):
            for n in range(gradient.shape[1]):
                gradient[top + i, n] = dx[n, i]
    for n in range(len(means)):
        means[n] /= batch


def _forward(kind: int, y: np.ndarray, a: np.ndarray, b: np.ndarray, rows: int) -> None:
    if kind in (_EXP, _LOG):  # apart, so that the other loop has no calls, and is vectorised
        for i in range(rows):
            y[i] = math.exp(a[i]) if kind == _EXP else math.log(a[i])
        return
    for i in range(rows):
        p, q = a[i], b[i]
        if kind in (_ADD, _SUBTRACT):
            y[i] = p + q if kind == _ADD else p - q
        elif kind in (_MULTIPLY, _DIVIDE):
            y[i] = p * q if kind == _MULTIPLY else p / q
        else:
            y[i] = (q if p < q or math.isnan(q) else p) if kind == _MAXIMUM else np.float32(p != q)


def _backward(
    kind: int,
    y: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    dy: np.ndarray,
    da: np.ndarray,
    db: np.ndarray,
    rows: int,
) -> None:
    zero, one = np.float32(0), np.float32(1)
    for i in range(rows if kind != _UNEQUAL else 0):
        if kind in (_ADD, _SUBTRACT):
            by_a, by_b = one, one if kind == _ADD else -one
        elif kind == _MULTIPLY:
            by_a, by_b = b[i], a[i]
        elif kind == _DIVIDE:
            by_a, by_b = one / b[i], -y[i] / b[i]
        elif kind == _MAXIMUM:
            by_a, by_b = np.float32(a[i] >= b[i]), np.float32(a[i] < b[i])
        else:
            by_a, by_b = y[i] if kind == _EXP else one / a[i], zero
        da[i] += dy[i] * by_a
        db[i] += dy[i] * by_b
