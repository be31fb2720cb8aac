"""The kernel that applies a rule to every weight, in one pass that also does the next forward product.

Weights come in blocks whose gradient is an outer product, g[i, j] = d[i] x[j]. A gradient that is stored
whole is a block of one row with d = 1. Each kind of state lies a fixed `stride` after the one before.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import signature
from numba.extending import intrinsic

from streamrl.engine.fused.lanes import INT, LANES, Lanes, multiply_add, splat
from streamrl.engine.fused.memory import (
    FLUSH_DENORMALS,
    emit_load,
    emit_store,
    first,
    largest,
    load,
    load_first,
    on_stack,
    pointer,
    store,
    swap_float_mode,
    total,
    zeros,
)
from streamrl.engine.fused.passes import complete

# After a block, `next_output` is its new weights times `next_input`, and layer `completes` can be finished.
_FIELDS = ("weights", "rows", "columns", "d", "x", "next_input", "next_output", "completes")
BLOCK = np.dtype([(name, np.int64) for name in _FIELDS], align=True)

MEANS = ("td_error", "q_value", "grad_norm", "update_norm", "trace_norm", "clipped_mass")
WINDOW = np.dtype(
    [(name, float) for name in (*MEANS, "updates", "max_update", "step_size", "moves")], align=True
)

# Each rule's kernel is compiled with these bound to its own.
rule_update: Callable[..., Any]
rule_measure: Callable[..., Any]
STATES = MEASURES = SCALES_BY_DELTA = 0


def update(
    blocks: np.ndarray,
    next_layers: np.ndarray,
    rule: np.ndarray,
    delta: float,
    t: float,
    cleared: int,
    stride: int,
    terms: np.ndarray,
    window: np.ndarray,
) -> bool:
    """Whether all stayed finite. Bit k of `cleared` zeroes state k as it is read, which saves a pass."""
    mode = swap_float_mode(FLUSH_DENORMALS)
    rule[0].delta, rule[0].t = delta, t
    if MEASURES:
        measured = 0.0
        for b in range(len(blocks) - 1, -1, -1):  # so that the update finds its first blocks in the cache
            measured += _measure(blocks[b], on_stack(rule[0]), stride, cleared)
        rule[0].total = measured
    gradient = change = trace = peak = 0.0
    for block in blocks:
        gradient += _squares(pointer(block.d), block.rows) * _squares(pointer(block.x), block.columns)
        changes, traces, peaks = _apply(block, on_stack(rule[0]), stride, cleared)
        change, trace, peak = change + total(changes), trace + total(traces), max(peak, largest(peaks))
        if block.completes >= 0:
            complete(next_layers[block.completes], block.completes > 0)
    swap_float_mode(mode)
    _report(window[0], terms[0], abs(delta), math.sqrt(gradient), math.sqrt(change), math.sqrt(trace), peak)
    return math.isfinite(delta + gradient + change + trace + rule[0].total)


def _measure(block: Any, rule: Any, stride: int, cleared: int) -> float:
    columns, d, x, sums = block.columns, pointer(block.d), pointer(block.x), zeros(LANES)
    whole = columns - columns % LANES
    for i in range(block.rows - 1, -1, -1):
        row, factor, row_sums = pointer(block.weights) + i * columns, d[i], zeros(LANES)
        for j in range(0, whole, LANES):
            row_sums += _measured(rule, row + j, factor * load(x + j, LANES), stride, cleared, LANES)
        if whole < columns:
            g = factor * load(x + whole, LANES)
            row_sums += _measured(rule, row + whole, g, stride, cleared, columns - whole)
        sums += row_sums
    return total(sums)


def _measured(rule: Any, at: Any, g: Any, stride: int, cleared: int, count: int) -> Any:
    state = _load_state(at, stride, cleared, count, STATES)
    return first(rule_measure(rule, load_first(at, count), g, *state), count, 0.0)  # noqa: F821


def _apply(block: Any, rule: Any, stride: int, cleared: int) -> tuple[Any, Any, Any]:
    columns, d, x = block.columns, pointer(block.d), pointer(block.x)
    weights, next_x, out = pointer(block.weights), pointer(block.next_input), pointer(block.next_output)
    whole = columns - columns % LANES
    norms = zeros(LANES), zeros(LANES), zeros(LANES)
    for i in range(block.rows):
        row, factor, sums = weights + i * columns, d[i], zeros(LANES)
        for j in range(0, whole, LANES):
            w, norms = _step(rule, row + j, factor * load(x + j, LANES), stride, cleared, LANES, norms)
            sums = multiply_add(w, load(next_x + j, LANES), sums)
        if whole < columns:
            g = factor * load(x + whole, LANES)
            w, norms = _step(rule, row + whole, g, stride, cleared, columns - whole, norms)
            sums = multiply_add(w, load(next_x + whole, LANES), sums)
        out[i] = total(sums)
    return norms


def _step(rule: Any, at: Any, g: Any, stride: int, cleared: int, count: int, norms: Any) -> tuple[Any, Any]:
    w = load_first(at, count)
    result = rule_update(rule, w, g, *_load_state(at, stride, cleared, count, STATES))  # noqa: F821
    change, trace = _store_state(at, stride, count, result, g, STATES)
    change, trace = first(change, count, 0.0), first(trace, count, 0.0)
    w = w + change
    store(at, w, count)
    changes, traces, peaks = norms
    return w, (changes + change * change, traces + trace * trace, max(abs(change), peaks))


def _squares(x: Any, size: int) -> float:
    sums = zeros(LANES)
    for i in range(0, size, LANES):
        sums += load(x + i, LANES) ** 2
    return np.float64(total(sums))


def _report(
    window: Any, terms: Any, error: float, gradient: float, change: float, trace: float, peak: float
) -> None:
    window.updates += 1
    window.td_error += error
    window.q_value += terms.q_value
    window.clipped_mass += terms.clipped_mass
    window.grad_norm += gradient
    window.update_norm += change
    window.trace_norm += trace
    window.max_update = max(window.max_update, peak)
    direction = trace * error if SCALES_BY_DELTA else trace
    if direction > 0:
        window.moves += 1
        window.step_size += change / direction


def _state_at(builder: Any, at: Any, stride: Any, k: int) -> Any:
    return builder.gep(at, [builder.mul(stride, stride.type(k + 1))])


@intrinsic(prefer_literal=True)
def _load_state(_: Any, at: Any, stride: Any, cleared: Any, count: Any, states: Any) -> Any:
    kind = types.Tuple([Lanes(LANES)] * states.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        at, stride, cleared, count, _ = values
        loaded = []
        for k in range(len(kind)):
            is_cleared = cgutils.is_true(builder, builder.and_(cleared, cleared.type(1 << k)))
            keep = splat(builder, builder.select(is_cleared, INT(0), INT(-1)), LANES)
            state = emit_load(builder, _state_at(builder, at, stride, k), LANES, count)
            loaded.append(builder.bitcast(builder.and_(builder.bitcast(state, keep.type), keep), state.type))
        return context.make_tuple(builder, kind, loaded)

    return signature(kind, at, types.int64, types.int64, types.int64, states), emit


class WrongResult(Exception):
    """A rule's `update` returns too few values or too many."""


@intrinsic(prefer_literal=True)
def _store_state(_: Any, at: Any, stride: Any, count: Any, result: Any, g: Any, states: Any) -> Any:
    """Gives the change, and the first state or else the gradient."""
    kinds = list(result) if isinstance(result, types.BaseTuple) else [result]
    if len(kinds) != 1 + states.literal_value:
        raise WrongResult
    pair = types.UniTuple(g, 2)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        at, stride, count, returned, gradient, _ = values
        parts = cgutils.unpack_tuple(builder, returned) if isinstance(result, types.BaseTuple) else [returned]
        change, *state = (context.cast(builder, x, kind, g) for x, kind in zip(parts, kinds, strict=True))
        for k, value in enumerate(state):
            emit_store(builder, _state_at(builder, at, stride, k), value, count)
        return context.make_tuple(builder, pair, [change, state[0] if state else gradient])

    return signature(pair, at, types.int64, types.int64, result, g, states), emit
