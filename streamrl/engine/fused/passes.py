"""The forward and backward passes over a table of layers.

A layer is a convolution or a dense product, then an optional LayerNorm, then a LeakyReLU. Its weights are
`rows` x `columns`, and its output is `rows` x `positions`.
"""

import math
from typing import Any

import numpy as np

from streamrl.engine.fused.lanes import LANES
from streamrl.engine.fused.memory import (
    FLUSH_DENORMALS,
    first,
    load,
    load_first,
    pointer,
    store,
    swap_float_mode,
    total,
    zeros,
)
from streamrl.engine.fused.products import dot_rows, fold, matmul, matrix_vector, unfold, vector_matrix

_SIZES = ("rows", "columns", "positions", "inputs", "kernel", "pitch", "normalises")  # dense has kernel 0
_ADDRESSES = (
    *("weight", "bias", "input", "normalised", "output"),
    *("gradient", "input_gradient"),  # the first is at the output, until `backward` takes it to the product
    *(
        "patches",
        "corners",
        "offsets",
        "patch_gradients",
        "weight_gradient",
        "bias_gradient",
    ),  # convolutions'
)
LAYER = np.dtype(
    [(name, np.int64) for name in _SIZES + _ADDRESSES]
    + [(name, np.float64) for name in ("slope", "norm_eps", "inverse_std")],
    align=True,
)


def forward(layers: np.ndarray) -> None:
    mode = swap_float_mode(FLUSH_DENORMALS)
    for k in range(len(layers)):
        layer = layers[k]
        if not layer.kernel:
            product = pointer(layer.normalised)
            matrix_vector(product, pointer(layer.weight), pointer(layer.input), layer.rows, layer.columns)
        complete(layer, True)
    swap_float_mode(mode)


def complete(layer: Any, new_input: bool) -> None:
    """All of a layer's forward pass but a dense product, which the update does along with its own work."""
    x, bias, rows, positions = pointer(layer.normalised), pointer(layer.bias), layer.rows, layer.positions
    if layer.kernel:
        if new_input:
            unfold(layer)
        dot_rows(
            x, pointer(layer.weight), pointer(layer.patches), rows, layer.columns, positions, layer.pitch
        )
        for i in range(rows):
            for p in range(0, positions, LANES):
                at = x + (i * positions + p)
                store(at, load_first(at, positions - p) + bias[i], positions - p)
    else:
        for i in range(0, rows, LANES):
            store(x + i, load(x + i, LANES) + load(bias + i, LANES), LANES)

    size, mean, layer.inverse_std = rows * positions, 0.0, 1.0
    if layer.normalises:
        sums, squares = zeros(LANES), zeros(LANES)
        for i in range(0, size, LANES):
            sums += load(x + i, LANES)
        mean = total(sums) / size
        for i in range(0, size, LANES):
            squares += first(load(x + i, LANES) - mean, size - i, 0.0) ** 2
        variance = total(squares) / size
        # An overflow would otherwise scale the layer to zero, and hide the divergence.
        layer.inverse_std = 1 / math.sqrt(variance + layer.norm_eps) if variance < math.inf else math.nan
    out, scale, slope = pointer(layer.output), layer.inverse_std, layer.slope
    for i in range(0, size, LANES):
        n = first((load(x + i, LANES) - mean) * scale, size - i, 0.0)
        store(x + i, n, LANES)
        store(out + i, np.where(n > 0, n, slope * n), LANES)


def backward(layers: np.ndarray) -> None:
    """A dense layer's weight gradient is its `gradient` times its `input`, and is never stored."""
    mode = swap_float_mode(FLUSH_DENORMALS)
    for k in range(len(layers) - 1, -1, -1):
        layer = layers[k]
        _through_activation(layer)
        d, weight = pointer(layer.gradient), pointer(layer.weight)
        rows, columns, positions = layer.rows, layer.columns, layer.positions
        if layer.kernel:
            for i in range(rows):
                sums = zeros(LANES)
                for p in range(0, positions, LANES):
                    sums += load_first(d + (i * positions + p), positions - p)
                pointer(layer.bias_gradient)[i] = total(sums)
            patches, shape = pointer(layer.patches), (rows, positions, columns)
            matmul(pointer(layer.weight_gradient), d, (positions, 1), patches, layer.pitch, shape)
            if k:
                shape = (positions, rows, columns)
                matmul(pointer(layer.patch_gradients), d, (1, positions), weight, columns, shape)
                fold(layer)
        elif k:
            vector_matrix(pointer(layer.input_gradient), d, weight, rows, columns)
    swap_float_mode(mode)


def _through_activation(layer: Any) -> None:
    """With n the normalised product and e the gradient at n: d = (e - mean(e) - n mean(e n)) / σ."""
    d, x, size = pointer(layer.gradient), pointer(layer.normalised), layer.rows * layer.positions
    slope, scale, sums, moments = layer.slope, layer.inverse_std, zeros(LANES), zeros(LANES)
    for i in range(0, size, LANES):
        n, e = load(x + i, LANES), first(load(d + i, LANES), size - i, 0.0)
        e = np.where(n > 0, e, slope * e)
        sums += e
        moments += e * n
        store(d + i, e, LANES)
    if layer.normalises:
        mean, moment = total(sums) / size, total(moments) / size
        for i in range(0, size, LANES):
            e = (load(d + i, LANES) - mean - load(x + i, LANES) * moment) * scale
            store(d + i, first(e, size - i, 0.0), LANES)
