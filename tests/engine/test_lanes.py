import math

import numpy as np
import pytest

from streamrl.engine.fused.lanes import LANES
from streamrl.engine.fused.memory import load_first, pointer, store
from streamrl.jit import kernel

FORMULAS = {
    "arithmetic": lambda x, y: (1 - x) * y / (2 + y * y) - x / 3 + -y + x**2 + np.square(y) + abs(x) ** 1.5,
    "roots": lambda x, y: np.sqrt(np.abs(x * 1e-12)) * 1e6 + np.sqrt(0 * y),
    "exp": lambda x, y: np.exp(x * 20) * np.exp(-x * 20) + np.exp(y),
    "log_and_tanh": lambda x, y: np.log(1 + abs(x)) + np.tanh(y),
    "extremes": lambda x, y: np.maximum(x, y) + 2 * np.minimum(0.5, x) + np.clip(y, -0.3, 1) + np.sign(x),
    "truths": lambda x, y: np.where((x > 0) & (y <= 0.1), x, 7.0) + y * ((x < y) | (x == 0)),
}
formula = None


def elementwise(x, y, out):
    for i in range(0, len(out), LANES):
        count = len(out) - i
        store(
            pointer(out) + i,
            formula(load_first(pointer(x) + i, count), load_first(pointer(y) + i, count)),
            count,
        )


def evaluate(function, x, y):
    out = np.full(len(x) + 1, -5, np.float32)
    kernel(elementwise, x, y, out, formula=function)(x, y, out[:-1])
    assert out[-1] == -5
    return out[:-1]


@pytest.mark.parametrize("name", FORMULAS)
def test_lanes_compute_what_numpy_does(name):
    x, y = np.random.default_rng(0).normal(size=(2, 1001)).astype(np.float32)
    x[:3] = 0
    expected = FORMULAS[name](x.astype(float), y.astype(float))
    np.testing.assert_allclose(evaluate(FORMULAS[name], x, y), expected, rtol=1e-6, atol=2e-6)


def test_exp_at_the_ends_of_its_range():
    x = np.array([-math.inf, -1e30, -200, -86, 88, 200, math.nan], np.float32)
    expected = [0, 0, 0, math.exp(-86), math.exp(88), math.inf, math.nan]
    np.testing.assert_allclose(evaluate(lambda x, y: np.exp(x), x, x), expected, rtol=1e-6)
