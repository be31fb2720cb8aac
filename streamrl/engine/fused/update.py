"""The passes of a rule over every weight: those that sum, and the update with the next forward product.

Weights come in blocks whose gradient is an outer product, g[i, j] = d[i] x[j]. A gradient that is stored
whole is a block of one row with d = 1. Each kind of state lies a fixed `stride` after the one before.
`codegen.py` writes the rule's own functions, and joins these passes into one kernel.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamrl.engine.fused.lanes import LANES, multiply_add, uniform
from streamrl.engine.fused.memory import (
    call_subroutine,
    doubles,
    first,
    largest,
    load,
    load_first,
    pointer,
    record,
    store,
    total,
    zeros,
)
from streamrl.engine.fused.passes import LAYER

Code = Callable[..., Any]

_BLOCK_FIELDS = (
    *("weights", "rows", "columns", "d", "x"),
    *("next_d", "next_x"),  # the gradient at s'
    *("next_input", "next_output"),  # the block's new weights times the first give the second
    *("layer", "ends_layer", "completes"),  # then the LAYER at this address, if any, can be finished
)
BLOCK = np.dtype([(name, np.int64) for name in _BLOCK_FIELDS], align=True)

# `values` has a row of `pitch` scalars for each layer, or one row where the rule treats layers alike.
_RULE_FIELDS = ("count", "memory", "stride", "values", "rows", "pitch", "window", "scales_by_delta", "key")
RULE = np.dtype([(name, np.int64) for name in _RULE_FIELDS], align=True)

# What a window of telemetry sums. The gradient's and the update's norm in each layer follow.
WINDOW = ("updates", "grad_norm", "update_norm", "trace_norm", "max_update", "step_size", "moves")
_UPDATES, _GRADIENT, _CHANGE, _TRACE, _PEAK, _STEP_SIZE, _MOVES, _LAYERS = range(len(WINDOW) + 1)


def values_of(rule: Any, layer: int) -> Any:
    return doubles(rule.values + 8 * rule.pitch * min(layer, rule.rows - 1))


def summing_pass(read: Code, start: Code, add: Code, join: Code, keep: Code) -> Code:
    def run(rule: Any, blocks: int, cleared: int, key: int) -> None:
        for b in range(rule.count - 1, -1, -1):  # so that the update finds its first blocks in the cache
            block = record(blocks, BLOCK, b)
            columns, d, x, next_x = block.columns, pointer(block.d), pointer(block.x), pointer(block.next_x)
            whole, known = (
                columns - columns % LANES,
                (read(values_of(rule, block.layer)), rule.stride, cleared, key),
            )
            sums, offset = start(), (block.weights - rule.memory) // 4
            for i in range(block.rows - 1, -1, -1):
                row, index = pointer(block.weights) + i * columns, offset + i * columns
                factor, next_factor, row_sums = d[i], pointer(block.next_d)[i], start()
                for j in range(0, whole, LANES):
                    g, next_g = factor * load(x + j, LANES), next_factor * load(next_x + j, LANES)
                    row_sums = add(row_sums, known, row + j, index + j, g, next_g, LANES)
                if whole < columns:
                    g, next_g = factor * load(x + whole, LANES), next_factor * load(next_x + whole, LANES)
                    row_sums = add(row_sums, known, row + whole, index + whole, g, next_g, columns - whole)
                sums = join(sums, row_sums)
            for layer in range(rule.rows):
                keep(values_of(rule, layer), sums, layer == block.layer)

    return run


def updating_pass(read: Code, change_of: Code) -> Code:
    def step(known: Any, at: Any, index: int, g: Any, next_g: Any, count: int, norms: Any) -> tuple[Any, Any]:
        change, trace = change_of(known, at, index, g, next_g, count)
        change, trace = first(change, count, 0.0), first(trace, count, 0.0)
        w = load_first(at, count) + change
        store(at, w, count)
        changes, traces, peaks = norms
        return w, (changes + change * change, traces + trace * trace, max(abs(change), peaks))

    def apply(rule: Any, block: Any, cleared: int, key: int) -> tuple[Any, Any, Any]:
        columns, d, x, next_x = block.columns, pointer(block.d), pointer(block.x), pointer(block.next_x)
        weights, inputs, out = pointer(block.weights), pointer(block.next_input), pointer(block.next_output)
        whole, known = (
            columns - columns % LANES,
            (read(values_of(rule, block.layer)), rule.stride, cleared, key),
        )
        norms, offset = (zeros(LANES), zeros(LANES), zeros(LANES)), (block.weights - rule.memory) // 4
        for i in range(block.rows):
            row, index = weights + i * columns, offset + i * columns
            factor, next_factor, sums = d[i], pointer(block.next_d)[i], zeros(LANES)
            for j in range(0, whole, LANES):
                g, next_g = factor * load(x + j, LANES), next_factor * load(next_x + j, LANES)
                w, norms = step(known, row + j, index + j, g, next_g, LANES, norms)
                sums = multiply_add(w, load(inputs + j, LANES), sums)
            if whole < columns:
                g, next_g = factor * load(x + whole, LANES), next_factor * load(next_x + whole, LANES)
                w, norms = step(known, row + whole, index + whole, g, next_g, columns - whole, norms)
                sums = multiply_add(w, load(inputs + whole, LANES), sums)
            out[i] = total(sums)
        return norms

    def run(rule: Any, blocks: int, cleared: int, key: int, delta: float, unfolded: bool) -> float:
        """Gives a number that is finite only if every norm is."""
        window = doubles(rule.window)
        gradient = change = trace = peak = layer_gradient = layer_change = 0.0
        for b in range(rule.count):
            block = record(blocks, BLOCK, b)
            squares = _squares(pointer(block.d), block.rows) * _squares(pointer(block.x), block.columns)
            changes, traces, peaks = apply(rule, block, cleared, key)
            gradient, layer_gradient = gradient + squares, layer_gradient + squares
            change, layer_change = change + total(changes), layer_change + total(changes)
            trace, peak = trace + total(traces), max(peak, largest(peaks))
            if block.ends_layer:
                window[_LAYERS + 2 * block.layer] += math.sqrt(layer_gradient)
                window[_LAYERS + 2 * block.layer + 1] += math.sqrt(layer_change)
                layer_gradient = layer_change = 0.0
            if block.completes:
                new_input = block.layer > 0 or not unfolded
                call_subroutine(record(block.completes, LAYER, 0).complete, block.completes, new_input)
        window[_UPDATES] += 1
        window[_GRADIENT] += math.sqrt(gradient)
        window[_CHANGE] += math.sqrt(change)
        window[_TRACE] += math.sqrt(trace)
        window[_PEAK] = max(window[_PEAK], peak)
        direction = math.sqrt(trace) * (abs(delta) if rule.scales_by_delta else 1.0)
        if direction > 0:
            window[_MOVES] += 1
            window[_STEP_SIZE] += math.sqrt(change) / direction
        return gradient + change + trace

    return run


def _squares(x: Any, size: int) -> float:
    sums = zeros(LANES)
    for i in range(0, size, LANES):
        sums += load(x + i, LANES) ** 2
    return np.float64(total(sums))


def mixed(key: int, count: int) -> Any:
    """The key of the `count`th stream under `key` (SplitMix64)."""
    x = np.uint64(key) + np.uint64(count) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def normal(key: int, index: int) -> Any:
    """Box and Muller's, with cos(πu) as the Taylor series of sin(π/2 - πu)."""
    radius = np.sqrt(-2 * np.log(uniform(mixed(key, 1), index)))
    x = math.pi * (0.5 - uniform(mixed(key, 2), index))
    y = x * x
    return radius * x * (1 - y / 6 * (1 - y / 20 * (1 - y / 42 * (1 - y / 72 * (1 - y / 110)))))
