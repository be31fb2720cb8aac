import copy

import numpy as np
import pytest
import torch

import streamrl

B1, B2 = 0.9, 0.999


def updates(adam, weight, gradients):
    sizes = []
    for gradient in gradients:
        weight.data.zero_()
        weight.grad = torch.as_tensor(gradient, dtype=weight.dtype).expand_as(weight).clone()
        adam.step()
        sizes.append(-weight.detach().numpy().copy())
    return np.array(sizes)


@pytest.mark.slow
@pytest.mark.parametrize("reset", ["none", "rel", "mr"])
def test_update_after_a_gradient_jump_follows_equations_3_and_4(reset):
    weight = torch.zeros(4, dtype=torch.float64, requires_grad=True)
    adam = streamrl.ResettableAdam([weight], lr=1.0, eps=0.0, reset=reset)
    updates(adam, weight, [1.0] * 12_000)
    adam.objective_changed()
    k, t = np.array([1.0, 2.0, 10.0, 1e4]), np.arange(40)[:, None]
    equation_3 = (B1 ** (t + 1) + k * (1 - B1 ** (t + 1))) / np.sqrt(
        B2 ** (t + 1) + k**2 * (1 - B2 ** (t + 1))
    )
    equation_4 = np.sqrt(1 - B2 ** (t + 1)) / (1 - B1 ** (t + 1)) * equation_3
    expected = {"none": equation_3, "rel": equation_4, "mr": np.ones_like(equation_3)}[reset]
    np.testing.assert_allclose(updates(adam, weight, [k] * 40), expected, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"amsgrad": True, "weight_decay": 0.1}, {"foreach": True}])
def test_without_a_reset_it_is_torchs_adam_and_mr_is_a_new_one(options):
    gradients = np.random.default_rng(0).normal(size=(30, 50))
    torchs = options if "foreach" in options else options | {"fused": True}
    for reset, history in (("none", gradients), ("mr", gradients[20:])):
        weight = torch.zeros(50, requires_grad=True)
        adam = streamrl.ResettableAdam([weight], 0.1, reset=reset, **options)
        adam.objective_changed()  # before it has any state
        updates(adam, weight, gradients[:20])
        adam.objective_changed()
        expected = updates(torch.optim.Adam([weight], 0.1, **torchs), weight, history)[-10:]
        np.testing.assert_array_equal(updates(adam, weight, gradients[20:]), expected)


def test_policy_survives_loading_copying_and_new_groups():
    weight, later = torch.zeros(2, requires_grad=True), torch.zeros(2, requires_grad=True)
    plain = torch.optim.Adam([weight])
    updates(plain, weight, [1.0] * 3)
    adam = streamrl.ResettableAdam([weight], reset="rel")
    adam.load_state_dict(plain.state_dict())
    adam.add_param_group({"params": [later]})
    updates(adam, later, [1.0])
    adam = copy.deepcopy(adam)
    assert [state["step"] for state in adam.state.values()] == [4, 1]
    adam.objective_changed()
    assert [state["step"] for state in adam.state.values()] == [0, 0]
    assert all(state["exp_avg"].all() for state in adam.state.values())


def test_unknown_policy_is_refused():
    with pytest.raises(streamrl.BadInput, match="none, rel, mr"):
        streamrl.ResettableAdam([torch.zeros(1, requires_grad=True)], reset="relative")
