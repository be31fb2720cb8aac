"""Arithmetic on short float32 vectors, for objectives' kernels. NumPy's cost for each call would dominate."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamrl.engine.fused.lanes import LANES
from streamrl.engine.fused.memory import (
    buffer,
    first,
    largest,
    load,
    load_first,
    pointer,
    store,
    total,
    zeros,
)

__all__ = ["buffer", "elementwise", "mean", "softmax_mean"]


def mean(x: np.ndarray) -> float:
    sums = zeros(LANES)
    for i in range(0, len(x), LANES):
        sums += load_first(pointer(x) + i, len(x) - i)
    return total(sums) / len(x)


def softmax_mean(logits: np.ndarray, values: np.ndarray, p: np.ndarray) -> float:
    """Σ pᵢ valuesᵢ, with p = softmax(logits). All three come from `buffer`, or are rows of one."""
    count = len(logits)
    top = zeros(LANES) - math.inf
    for i in range(0, count, LANES):
        top = max(top, first(load(pointer(logits) + i, LANES), count - i, -math.inf))
    shift, mass, moment = largest(top), zeros(LANES), zeros(LANES)
    for i in range(0, count, LANES):
        weight = first(np.exp(load(pointer(logits) + i, LANES) - shift), count - i, 0.0)
        mass += weight
        moment += weight * load(pointer(values) + i, LANES)
        store(pointer(p) + i, weight, LANES)
    for i in range(0, count, LANES):
        store(pointer(p) + i, load(pointer(p) + i, LANES) / total(mass), LANES)
    return total(moment) / total(mass)


def elementwise(function: Callable[..., Any]) -> Callable[[np.ndarray, np.ndarray, np.ndarray, Any], None]:
    """`function(x, y, rest)`, which is written for two numbers, as a function that fills `out`."""

    def run(out: np.ndarray, x: np.ndarray, y: np.ndarray, rest: Any) -> None:
        for i in range(0, len(out), LANES):
            count = len(out) - i
            found = function(load_first(pointer(x) + i, count), load_first(pointer(y) + i, count), rest)
            store(pointer(out) + i, found, count)

    return run
