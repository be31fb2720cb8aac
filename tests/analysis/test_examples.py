"""The papers' two studies that need no environment show what they say."""

import numpy as np
import pytest

from examples import eps_noise_filter, gradient_jump
from streamrl.analysis.theory import update_size


@pytest.mark.parametrize("problem", eps_noise_filter.PROBLEMS)
def test_a_large_eps_filters_the_unsteady_gradient_and_follows_the_steady_one(problem):
    small, large = (eps_noise_filter.descend(problem, eps)[-1] for eps in eps_noise_filter.EPSILONS.values())
    assert large[:, 0].std() < small[:, 0].std() / 3
    assert np.abs(large[:, 1]).max() < 0.15


@pytest.mark.parametrize("reset", ["none", "rel"])
def test_the_equations_are_what_the_optimiser_does(reset):
    t = np.arange(gradient_jump.UPDATES_AFTER)
    expected = [update_size(t, k, *gradient_jump.BETAS, reset) for k in gradient_jump.JUMPS]
    np.testing.assert_allclose(gradient_jump.measure(reset).T, expected, rtol=1e-3)


@pytest.mark.parametrize("example", [eps_noise_filter, gradient_jump])
def test_each_draws_its_picture(example, tmp_path):
    example.main(tmp_path / "out.png")
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
