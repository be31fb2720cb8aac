"""Kernels for batches on one core, where torch would spend its time between calls and in reordering memory.

A matrix is a flat buffer with tables of offsets, so that a convolution is a product that copies no patches.
Buffers may be read, but never written, a little past their end.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from streamrl.engine.batched.transposition import transpose
from streamrl.engine.fused.lanes import LANES, REGISTER, multiply_add
from streamrl.engine.fused.memory import integers, largest, load, pointer, store, total, zeros

IDENTITY, RELU, TANH = range(3)
DEPTH = 256  # a panel of this many rows stays in the first cache
_ROWS = 512  # and the rows that meet it, in the second


@cache
def tiled(width: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """`product` and `through_activation`, on tiles of eight rows of this many floats."""

    def product(
        c: np.ndarray,
        c_rows: np.ndarray,
        a: np.ndarray,
        a_rows: np.ndarray,
        a_columns: np.ndarray,
        b: np.ndarray,
        b_rows: np.ndarray,
        b_along: int,
        columns: int,
        bias: np.ndarray,
        adds: bool,
        floor: float,
        scratch: np.ndarray,
    ) -> None:
        """c[c_rows[i] + j] = max(floor, bias[j] + Σₖ a[a_rows[i] + a_columns[k]] · b[b_rows[k] + j b_along]).

        With `adds`, what `c` holds takes the place of the bias. `b_along` is 1, or else `b_rows` count up.
        """
        out, left, panel = pointer(c), pointer(a), pointer(scratch)
        to, at = integers(c_rows.ctypes.data), integers(a_rows.ctypes.data)
        rows, inner = len(a_rows), len(a_columns)
        for top in range(0, rows, _ROWS):
            last = min(top + _ROWS, rows) - 1
            for k0 in range(0, max(inner, 1), DEPTH):
                depth, offsets = min(DEPTH, inner - k0), integers(a_columns[k0:].ctypes.data)
                added, lowest = adds or k0 > 0, np.float32(floor if k0 + depth == inner else -math.inf)
                for j in range(0, columns, width):
                    count = columns - j
                    source = pointer(b) + j * b_along
                    if b_along == 1:
                        for k in range(depth):
                            store(panel + k * width, load(source + b_rows[k0 + k], width), width)
                    else:
                        _pack_transposed(panel, width, source + b_rows[k0], b_along, depth, min(count, width))
                    start, corner = load(pointer(bias) + j, width), out + j
                    for i in range(top, last + 1, 8):
                        a0, a1 = left + at[i], left + at[min(i + 1, last)]
                        a2, a3 = left + at[min(i + 2, last)], left + at[min(i + 3, last)]
                        a4, a5 = left + at[min(i + 4, last)], left + at[min(i + 5, last)]
                        a6, a7 = left + at[min(i + 6, last)], left + at[min(i + 7, last)]
                        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zeros(width)
                        for k in range(depth):
                            row, offset = load(panel + k * width, width), offsets[k]
                            s0 = multiply_add(a0[offset], row, s0)
                            s1 = multiply_add(a1[offset], row, s1)
                            s2 = multiply_add(a2[offset], row, s2)
                            s3 = multiply_add(a3[offset], row, s3)
                            s4 = multiply_add(a4[offset], row, s4)
                            s5 = multiply_add(a5[offset], row, s5)
                            s6 = multiply_add(a6[offset], row, s6)
                            s7 = multiply_add(a7[offset], row, s7)
                        tile = (s0, s1, s2, s3, s4, s5, s6, s7)
                        for r in range(8):
                            if i + r <= last:
                                target = corner + to[i + r]
                                sums = tile[r] + (load(target, width) if added else start)
                                store(target, max(sums, lowest), count)

    def through_activation(
        dy: np.ndarray, y: np.ndarray, rows: np.ndarray, kind: int, db: np.ndarray, adds: bool
    ) -> None:
        """Takes `dy` back through the activation that gave `y`, and sums its rows for the bias."""
        if not adds:
            db.fill(0)
        for top in range(0, len(rows), 64):
            for j in range(0, len(db), width):
                sums = load(pointer(db) + j, width)
                for row in rows[top : top + 64]:
                    at = pointer(dy) + (row + j)
                    gradient, output = load(at, width), load(pointer(y) + (row + j), width)
                    if kind != IDENTITY:
                        gradient = gradient * (output > 0 if kind == RELU else 1 - output * output)
                        store(at, gradient, len(db) - j)
                    sums += gradient
                store(pointer(db) + j, sums, len(db) - j)

    return product, through_activation


def _pack_transposed(
    panel: np.ndarray, width: int, b: np.ndarray, pitch: int, depth: int, count: int
) -> None:
    if depth % REGISTER == 0 and count % REGISTER == 0:
        for j in range(0, count, REGISTER):
            for k in range(0, depth, REGISTER):
                transpose(panel + (k * width + j), width, b + (j * pitch + k), pitch)
    else:
        for j in range(count):
            for k in range(depth):
                panel[k * width + j] = b[j * pitch + k]


def row_product(
    y: np.ndarray, x: np.ndarray, inputs: int, weight: np.ndarray, bias: np.ndarray, floor: float
) -> None:
    """y = max(floor, x · weight + bias) for one row, which reads no weights of the inputs that are 0."""
    out, columns = pointer(y), len(bias)
    for j in range(columns):
        y[j] = bias[j]
    for k in range(inputs):
        factor = x[k]
        if factor != 0:
            row = pointer(weight) + k * columns
            for j in range(0, columns - LANES + 1, LANES):
                store(out + j, load(out + j, LANES) + factor * load(row + j, LANES), LANES)
            for j in range(columns - columns % LANES, columns):
                y[j] += factor * weight[k * columns + j]
    for j in range(columns):
        y[j] = floor if y[j] < floor else y[j]


def to_floats(x: np.ndarray, obs: np.ndarray, scale: float) -> None:
    for i in range(len(obs)):
        for j in range(obs.shape[1]):
            x[i, j] = np.float32(obs[i, j]) * np.float32(scale)


def adam(
    memory: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    ends: np.ndarray,
    steps: np.ndarray,
    hyperparameters: tuple[float, float, float, float, float],
    sizes: np.ndarray,
) -> None:
    """Clips the gradient, and takes `torch.optim.Adam`'s step. Each tensor is padded with zeros to its end.

    `sizes` gets the norm of each tensor's gradient, then of each one's update, and then the largest update.
    """
    w, g, m, v = pointer(memory[0]), pointer(memory[1]), pointer(memory[2]), pointer(memory[3])
    lr, beta0, beta2, eps, max_grad_norm = hyperparameters
    tensors, squared_norm = len(steps), 0.0
    for n in range(tensors):
        squares = zeros(LANES)
        for i in range(ends[n], ends[n + 1], LANES):
            squares += load(g + i, LANES) * load(g + i, LANES)
        squared_norm += total(squares)
        sizes[n] = math.sqrt(total(squares))
    clip = min(1.0, max_grad_norm / (math.sqrt(squared_norm) + 1e-6)) if max_grad_norm else 1.0

    most = zeros(LANES)
    for n in range(tensors):
        steps[n] += 1
        t = np.float64(steps[n])
        step_size, unbias, squares = lr / (1 - beta0**t), 1 / math.sqrt(1 - beta2**t), zeros(LANES)
        for i in range(ends[n], ends[n + 1], LANES):
            gradient, before = clip * load(g + i, LANES), load(w + i, LANES)
            first = beta0 * load(m + i, LANES) + (1 - beta0) * gradient
            second = beta2 * load(v + i, LANES) + (1 - beta2) * gradient * gradient
            after = before - step_size * first / (math.sqrt(second) * unbias + eps)
            store(m + i, first, LANES)
            store(v + i, second, LANES)
            store(w + i, after, LANES)
            squares += (after - before) * (after - before)
            most = max(most, abs(after - before))
        sizes[tensors + n] = math.sqrt(total(squares))
    sizes[2 * tensors] = largest(most)
