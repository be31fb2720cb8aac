"""Objectives: from the network's outputs at s and s' to the TD error, and the gradient at the outputs.

Outputs have one row for each action. Targets are constants: no gradient flows through s'.
"""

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
from streamrl.jit import kernel

Array = np.ndarray

# The settings that objectives read, and what they report of the latest transition.
_TERMS = np.dtype(
    [(name, float) for name in ("mse", "v_min", "v_max", "huber", "q_value", "clipped_mass")], align=True
)
# Rows of scratch memory.
_ATOMS, _PROBABILITIES, _TARGET = range(3)


def _only_output(outputs: Array, work: Array) -> float:
    return outputs[0]


def _mean_quantile(quantiles: Array, work: Array) -> float:
    sums = zeros(LANES)
    for i in range(0, len(quantiles), LANES):
        sums += load_first(pointer(quantiles) + i, len(quantiles) - i)
    return total(sums) / len(quantiles)


def _expected_atom(logits: Array, work: Array) -> float:
    """Σ pᵢzᵢ with p = softmax(logits), which is left in `work`."""
    count, p = len(logits), pointer(work[_PROBABILITIES])
    top = zeros(LANES) - math.inf
    for i in range(0, count, LANES):
        top = max(top, first(load(pointer(logits) + i, LANES), count - i, -math.inf))
    shift, mass, moment = largest(top), zeros(LANES), zeros(LANES)
    for i in range(0, count, LANES):
        weight = first(np.exp(load(pointer(logits) + i, LANES) - shift), count - i, 0.0)
        mass += weight
        moment += weight * load(pointer(work[_ATOMS]) + i, LANES)
        store(p + i, weight, LANES)
    for i in range(0, count, LANES):
        store(p + i, load(p + i, LANES) / total(mass), LANES)
    return total(moment) / total(mass)


def _td(
    slope: Array, own: Array, best: Array, r: float, gamma: float, delta: float, terms: Any, work: Array
) -> None:
    """Traces accumulate ∇q(s, a) itself."""
    slope[0] = 1


def _dqn(
    slope: Array, own: Array, best: Array, r: float, gamma: float, delta: float, terms: Any, work: Array
) -> None:
    """The derivative of δ², or of SmoothL1(δ)."""
    slope[0] = -2 * delta if terms.mse else -min(max(delta, -1.0), 1.0)


def _c51(
    slope: Array, own: Array, best: Array, r: float, gamma: float, delta: float, terms: Any, work: Array
) -> None:
    """Cross-entropy to r + γZ(s', a*), projected on the atoms (Bellemare et al. 2017, Algorithm 1)."""
    count = len(own)
    spacing = (terms.v_max - terms.v_min) / (count - 1)
    p, target = work[_PROBABILITIES], work[_TARGET]
    _expected_atom(best, work)
    for i in range(count):
        target[i] = 0
    clipped = 0.0
    for j in range(count):
        position = (r + (gamma - 1) * terms.v_min) / spacing + gamma * j  # of r + γzⱼ, counted in atoms
        if not 0 <= position <= count - 1:
            clipped += p[j]
            position = count - 1.0 if position > 0 else 0.0
        below = min(int(position), count - 2)
        target[below] += p[j] * (below + 1 - position)
        target[below + 1] += p[j] * (position - below)
    terms.clipped_mass = clipped
    _expected_atom(own, work)
    for i in range(count):
        slope[i] = p[i] - target[i]


def _qr(
    slope: Array, own: Array, best: Array, r: float, gamma: float, delta: float, terms: Any, work: Array
) -> None:
    """Σᵢ meanⱼ |τᵢ - [uᵢⱼ < 0]| Huber(uᵢⱼ) with uᵢⱼ = r + γθⱼ(s', a*) - θᵢ(s, a)  (Dabney et al. 2018)."""
    count, huber, target = len(own), terms.huber, work[_TARGET]
    for j in range(count):
        target[j] = r + gamma * best[j] if gamma else r
    for i in range(0, count, LANES):
        theta, tau = load(pointer(own) + i, LANES), load(pointer(work[_ATOMS]) + i, LANES)
        over, under = zeros(LANES), zeros(LANES)
        for j in range(count):
            u = target[j] - theta
            over += np.clip(u, 0.0, huber)
            under += np.clip(u, -huber, 0.0)
        store(pointer(slope) + i, -(tau * over + (1 - tau) * under) / count, count - i)


_OBJECTIVES = {
    "td": (_only_output, _td),
    "dqn": (_only_output, _dqn),
    "c51": (_expected_atom, _c51),
    "qr": (_mean_quantile, _qr),
}
# Each objective's kernels are compiled with these two bound to its own.
value: Callable[..., float]
loss_slope: Callable[..., None]


def _greedy(outputs: Array, q: Array, work: Array) -> int:
    """Fills `q`, and gives the first best action, or -1 if a value is not finite."""
    best, finite = 0, True
    for action in range(len(q)):
        q[action] = value(outputs[action], work)  # noqa: F821
        finite &= math.isfinite(q[action])
        if q[action] > q[best]:
            best = action
    return best if finite else -1


def _differentiate(
    outputs: Array,
    next_outputs: Array,
    action: int,
    reward: float,
    discount: float,
    gradient: Array,
    q: Array,
    terms: Array,
    work: Array,
) -> float:
    """δ = r + γ max q(s', ·) - q(s, a). A discount of 0 marks a terminal."""
    best = _greedy(next_outputs, q, work)
    if discount and best < 0:
        return math.nan
    terms[0].q_value = value(outputs[action], work)  # noqa: F821
    delta = reward + (discount * q[best] if discount else 0.0) - terms[0].q_value
    for i in range(gradient.size):
        pointer(gradient)[i] = 0
    best_outputs = (
        next_outputs[best] if discount else outputs[action]
    )  # at a terminal, any finite row will do
    loss_slope(gradient[action], outputs[action], best_outputs, reward, discount, delta, terms[0], work)  # noqa: F821
    return delta


class Objective:
    def __init__(self, name: str, settings: Any, num_actions: int) -> None:
        self.name = name
        size = settings.atoms if name == "c51" else settings.quantiles if name == "qr" else 1
        self.shape = (num_actions, size)
        self.q = np.zeros(num_actions, np.float32)
        self.terms = np.zeros(1, _TERMS)
        self._work = buffer(3 * (size + LANES)).reshape(3, -1)
        if name == "dqn":
            self.terms["mse"] = settings.loss == "mse"
        elif name == "c51":
            self.terms["v_min"], self.terms["v_max"] = settings.v_min, settings.v_max
            self._work[_ATOMS, :size] = np.linspace(settings.v_min, settings.v_max, size)
        elif name == "qr":
            self.terms["huber"] = settings.huber
            self._work[_ATOMS, :size] = (np.arange(size) + 0.5) / size
        own = dict(zip(("value", "loss_slope"), _OBJECTIVES[name], strict=True))
        rows = self._work
        self._greedy = kernel(_greedy, rows, self.q, rows, **own)
        self._differentiate = kernel(
            _differentiate, rows, rows, 0, 0.0, 0.0, rows, self.q, self.terms, rows, **own
        )

    def greedy(self, outputs: Array) -> int:
        return self._greedy(outputs, self.q, self._work)

    def differentiate(
        self,
        outputs: Array,
        next_outputs: Array,
        action: int,
        reward: float,
        discount: float,
        gradient: Array,
    ) -> float:
        return self._differentiate(
            outputs, next_outputs, action, reward, discount, gradient, self.q, self.terms, self._work
        )
