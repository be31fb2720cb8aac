"""The forward and backward passes over a table of layers.

A layer is a convolution or a dense product, then an optional LayerNorm, then an activation. Its weights are
`rows` x `columns`, and its output is `rows` x `positions`. Kernels take the table's address and length.
"""

import math
from typing import Any

import numpy as np

from streamrl.engine.fused.activations import LEAKY, activate
from streamrl.engine.fused.lanes import LANES
from streamrl.engine.fused.memory import (
    FLUSH_DENORMALS,
    call_subroutine,
    first,
    load,
    load_first,
    pointer,
    record,
    store,
    swap_float_mode,
    total,
    zeros,
)
from streamrl.engine.fused.products import (
    both_products,
    clear,
    copy,
    dot_rows,
    fold,
    matmul,
    matrix_vector,
    unfold,
    vector_matrix,
)

_FIELDS = (
    *("rows", "columns", "positions", "normalises", "activation"),
    *("complete", "retreat"),  # those subroutines' addresses
    *("weight", "bias", "input", "normalised", "output", "slopes"),
    *("gradient", "input_gradient"),  # the first is at the output, until `retreat` takes it to the product
    *("gain", "shift", "gain_gradient", "shift_gradient"),  # 0 unless a LayerNorm learns them
    *(
        "seed",
        "activity",
        "kept_input",
    ),  # 0 but in the last layer; in hidden ones; where s' is differentiated
    # The rest are a convolution's. A dense layer has kernel 0.
    *(
        "kernel",
        "pitch",
        "patches",
        "corners",
        "offsets",
        "patch_gradients",
        "weight_gradient",
        "bias_gradient",
    ),
    *("padded", "padded_gradient", "padded_inputs", "lines", "width", "line_starts"),
)
LAYER = np.dtype(
    [(name, np.int64) for name in _FIELDS]
    + [(name, np.float64) for name in ("slope", "norm_eps", "inverse_std")],
    align=True,
)
LAYER_BYTES = LAYER.itemsize


def forward(layers: int, count: int) -> None:
    mode = swap_float_mode(FLUSH_DENORMALS)
    _forward(layers, 0, count)
    swap_float_mode(mode)


def backward(layers: int, count: int) -> None:
    """A dense layer's weight gradient is its `gradient` times its `input`, and is never stored."""
    mode = swap_float_mode(FLUSH_DENORMALS)
    _backward(layers, count, 0)
    swap_float_mode(mode)


def backward_and_forward(layers: int, next_layers: int, count: int, widest: int) -> None:
    """Both passes, which meet at dense layer `widest` and read its weights once."""
    mode = swap_float_mode(FLUSH_DENORMALS)
    _forward(next_layers, 0, widest)
    _backward(layers, count, widest + 1)
    layer, following = record(layers, LAYER, widest), record(next_layers, LAYER, widest)
    call_subroutine(layer.retreat, layers + widest * LAYER_BYTES, False)
    out, back, weight = pointer(following.normalised), pointer(layer.input_gradient), pointer(layer.weight)
    both_products(
        out, back, weight, pointer(following.input), pointer(layer.gradient), layer.rows, layer.columns
    )
    call_subroutine(layer.complete, next_layers + widest * LAYER_BYTES, True)
    _forward(next_layers, widest + 1, count)
    _backward(layers, widest, 0)
    swap_float_mode(mode)


def _forward(layers: int, start: int, end: int) -> None:
    for k in range(start, end):
        layer = record(layers, LAYER, k)
        if not layer.kernel:
            product = pointer(layer.normalised)
            matrix_vector(product, pointer(layer.weight), pointer(layer.input), layer.rows, layer.columns)
        call_subroutine(layer.complete, layers + k * LAYER_BYTES, True)


def _backward(layers: int, end: int, start: int) -> None:
    for k in range(end - 1, start - 1, -1):
        call_subroutine(record(layers, LAYER, k).retreat, layers + k * LAYER_BYTES, k > 0)


def complete(address: int, new_input: int) -> None:
    """All of a layer's forward pass but a dense product, which the update does along with its own work."""
    layer = record(address, LAYER, 0)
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
    out, scale, gain, shift = pointer(layer.output), layer.inverse_std, layer.gain, layer.shift
    slope = layer.slope if layer.activation == LEAKY else 1.0
    for i in range(0, size, LANES):
        u = first((load(x + i, LANES) - mean) * scale, size - i, 0.0)
        store(x + i, u, LANES)
        if gain:
            u = _affine(u, gain, shift, i, size)
        store(out + i, np.where(u > 0, u, slope * u), LANES)
    if layer.activation != LEAKY:
        activate(out, out, pointer(layer.slopes), size, layer.activation, layer.slope)


def _affine(n: Any, gain: int, shift: int, i: int, size: int) -> Any:
    return first(n * load(pointer(gain) + i, LANES) + load(pointer(shift) + i, LANES), size - i, 0.0)


def retreat(address: int, to_input: int) -> None:
    """A layer's backward pass."""
    layer = record(address, LAYER, 0)
    d, weight = pointer(layer.gradient), pointer(layer.weight)
    rows, columns, positions = layer.rows, layer.columns, layer.positions
    if layer.seed:
        copy(d, pointer(layer.seed), rows * positions)
        clear(pointer(layer.seed), rows * positions)
    if layer.activity:
        activity, out = pointer(layer.activity), pointer(layer.output)
        for i in range(0, rows * positions, LANES):
            store(activity + i, load(activity + i, LANES) + abs(load(out + i, LANES)), LANES)
    _through_activation(layer)
    if layer.kernel:
        for i in range(rows):
            sums = zeros(LANES)
            for p in range(0, positions, LANES):
                sums += load_first(d + (i * positions + p), positions - p)
            pointer(layer.bias_gradient)[i] = total(sums)
        patches, shape = pointer(layer.patches), (rows, positions, columns)
        matmul(pointer(layer.weight_gradient), d, (positions, 1), patches, layer.pitch, shape)
        if to_input:
            matmul(
                pointer(layer.patch_gradients), d, (1, positions), weight, columns, (positions, rows, columns)
            )
            fold(layer)
    elif to_input:
        vector_matrix(pointer(layer.input_gradient), d, weight, rows, columns)
    if layer.kept_input:  # the update overwrites the input before it has done with this gradient
        copy(pointer(layer.kept_input), pointer(layer.input), columns)


def _through_activation(layer: Any) -> None:
    """With n the normalised product and e the gradient at n: d = (e - mean(e) - n mean(e n)) / σ."""
    d, x, size = pointer(layer.gradient), pointer(layer.normalised), layer.rows * layer.positions
    slope, scale, gain, is_leaky = layer.slope, layer.inverse_std, layer.gain, layer.activation == LEAKY
    sums, moments = zeros(LANES), zeros(LANES)
    for i in range(0, size, LANES):
        n, e = load(x + i, LANES), first(load(d + i, LANES), size - i, 0.0)
        if is_leaky:
            e = np.where((_affine(n, gain, layer.shift, i, size) if gain else n) > 0, e, slope * e)
        else:
            e = e * load(pointer(layer.slopes) + i, LANES)
        if gain:
            store(pointer(layer.shift_gradient) + i, e, LANES)
            store(pointer(layer.gain_gradient) + i, e * n, LANES)
            e = e * load_first(pointer(gain) + i, size - i)
        sums += e
        moments += e * n
        store(d + i, e, LANES)
    if layer.normalises:
        mean, moment = total(sums) / size, total(moments) / size
        for i in range(0, size, LANES):
            e = (load(d + i, LANES) - mean - load(x + i, LANES) * moment) * scale
            store(d + i, first(e, size - i, 0.0), LANES)
