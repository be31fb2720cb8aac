"""Activation functions over a layer, and their derivatives."""

import math
from typing import Any

import numpy as np

from streamrl.engine.fused.lanes import LANES
from streamrl.engine.fused.memory import first, load, store
from streamrl.engine.fused.products import Pointer

# LEAKY covers ReLU and the identity, by its slope. ELU's α is its slope too.
LEAKY, TANH, SILU, GELU, GELU_TANH, ELU = range(6)


def activate(out: Pointer, x: Pointer, slopes: Pointer, size: int, kind: int, slope: float) -> None:
    """Any kind but LEAKY, which is cheap enough to do in other loops. It keeps the derivative in `slopes`."""
    for i in range(0, size, LANES):
        u = load(x + i, LANES)
        if kind == TANH:
            value = np.tanh(u)
            derivative = 1 - value * value
        elif kind == ELU:
            grown = slope * np.exp(min(u, 0.0))
            value, derivative = np.where(u > 0, u, grown - slope), np.where(u > 0, 1.0, grown)
        else:  # u times a gate
            gate, opening = _normal(u) if kind == GELU else _logistic(u, kind)
            value, derivative = u * gate, gate + u * opening
        store(out + i, first(value, size - i, 0.0), LANES)
        store(slopes + i, derivative, LANES)


def _logistic(u: Any, kind: int) -> tuple[Any, Any]:
    """σ(au + bu³) and its derivative, which is SiLU's gate or that of GELU's tanh form."""
    a = 2 * math.sqrt(2 / math.pi) if kind == GELU_TANH else 1.0
    b = 0.044715 * a if kind == GELU_TANH else 0.0
    gate = 1 / (1 + np.exp(min(-u * (a + b * u * u), 80.0)))
    return gate, gate * (1 - gate) * (a + 3 * b * u * u)


def _normal(u: Any) -> tuple[Any, Any]:
    """Φ and its density, to 1e-7 (Abramowitz and Stegun, 26.2.17)."""
    density = np.exp(-0.5 * u * u) * (1 / math.sqrt(2 * math.pi))
    t = 1 / (1 + 0.2316419 * abs(u))
    series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
    return np.where(u > 0, 1 - density * series, density * series), density
