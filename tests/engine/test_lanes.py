import math

import numpy as np
import pytest

from streamrl.engine.fused.vectors import elementwise
from streamrl.jit import kernel

FORMULAS = {
    "arithmetic": lambda x, y: (1 - x) * y / (2 + y * y) - x / 3 + -y + x**2 + abs(x) ** 1.5,
    "roots": lambda x, y: np.sqrt(abs(x * 1e-12)) * 1e6 + np.sqrt(0 * y),
    "exp": lambda x, y: np.exp(x * 20) * np.exp(-x * 20) + np.exp(y),
    "log": lambda x, y: np.log(1 + abs(x)) + np.log(abs(y) * 1e-20) / 46,
    "tanh": lambda x, y: np.tanh(x * 30) + np.tanh(y) + np.tanh(y * 1e-4) * 1e3,
    "truths": lambda x, y: np.where(x > 0, x, 7.0) + y * (x < y) + np.sign(x),
}


def evaluate(function, x, y):
    out = np.full(len(x) + 1, -5, np.float32)
    kernel(elementwise(lambda x, y, _: function(x, y)), x, x, x, 0)(out[:-1], x, y, 0)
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
