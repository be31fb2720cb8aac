from pathlib import Path

import numpy as np
import pytest
import torch

from streamrl import BadInput
from streamrl.spaces import current_defaults, resolve
from tests.batched.helpers import learner, through_a_file, weights

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_optimizer.py"
LION, NORMED = f"{EXAMPLE}:Lion", f"{EXAMPLE}:normed_mlp"
CODE = """
import torch
from torch import nn

def adam(params, lr, eps=1e-3, weight_decay: float = 0):
    return torch.optim.Adam(params, lr, eps=eps, weight_decay=weight_decay)

def noisy(shape, outputs):
    layers = nn.Flatten(), nn.Linear(400, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, outputs)
    return nn.Sequential(*layers)

class Counting(torch.optim.Optimizer):
    def __init__(self, params, lr, keeps="lists"):
        super().__init__(params, {"lr": lr})
        self.weights = [p.data for p in params]
        self.t, self.sums = 0, [torch.zeros_like(p) for p in params]
        self.extra = {
            "lists": None,
            "by_parameter": {p: torch.zeros_like(p) for p in params},
            "numpy": torch.zeros(1).numpy(),
            "optimiser": torch.optim.Adam(params),
        }[keeps]

    def step(self):
        self.t += 1
        for p, weight, total in zip(self.param_groups[0]["params"], self.weights, self.sums):
            weight -= self.defaults["lr"] * total.add_(p.grad) / self.t

def takes_gamma(params, lr, gamma=0.5): ...
def needs_more(params, lr, rho): ...
def no_step_size(params): ...
def nothing(params, lr): ...
def wrong_inputs(shape, outputs): return nn.Linear(7, outputs)
def weightless(shape, outputs): return nn.AdaptiveAvgPool1d(outputs)
LBFGS = torch.optim.LBFGS
def too_wide(shape, outputs): return nn.Linear(4, 99)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(CODE)
    return tmp_path / "own.py"


def test_the_examples_optimiser_and_network_learn_cartpole():
    ppo = learner("agent=ppo env=gym/CartPole-v1 lr=5e-4", optimizer=LION, network=NORMED)
    ppo.advance(15_000)
    assert np.mean(ppo.evaluate(10)) > 100


def test_the_examples_optimiser_is_annealed_measured_and_told_of_new_objectives():
    line = "agent=ppo env=gym/CartPole-v1 lr=0.01 steps=512 epochs=1"
    forgetful, plain = learner(line, optimizer=LION, forget="true"), learner(line, optimizer=LION)
    for step, size in ((256, 0.01), (512, 0.005)):
        assert torch.equal(weights(forgetful.network), weights(plain.network))
        forgetful.advance(step), plain.advance(step)
        assert plain.telemetry()["max_update"] == pytest.approx(size, rel=1e-3)
    assert not torch.equal(weights(forgetful.network), weights(plain.network))


@pytest.mark.parametrize("agent", ["ppo rollout_steps=4", "dqn learning_starts=8 target_every=20"])
@pytest.mark.parametrize("keeps_attributes", [False, True])
def test_own_code_resumes_exactly_with_its_state_and_random_numbers(agent, keeps_attributes, own, tmp_path):
    optimizer = f"{own}:Counting" if keeps_attributes else LION
    first, resumed = (
        learner(f"agent={agent} env=minatar/breakout", tmp_path, optimizer=optimizer, network=f"{own}:noisy")
        for _ in range(2)
    )
    first.advance(50)
    assert resumed.restore(through_a_file(first.state()))
    resumed.evaluate(1)
    assert first.advance(128) == resumed.advance(128)
    final = resumed.final()["network"]
    torch.testing.assert_close(first.final()["network"], final, rtol=0, atol=0)
    assert final["2.num_batches_tracked"] == sum(periods for _, periods, *_ in first.profile())


@pytest.mark.parametrize("keeps", ["by_parameter", "numpy", "optimiser"])
def test_state_that_a_checkpoint_would_lose_is_refused_at_the_first_update(keeps, own):
    ppo = learner("agent=ppo env=gym/CartPole-v1", optimizer=f"{own}:Counting", keeps=keeps)
    with pytest.raises(BadInput, match="`extra` of Counting can't be checkpointed"):
        ppo.advance(1)


def test_an_optimisers_arguments_are_settings_in_place_of_adams(own):
    given = {"agent": "ppo", "env": "gym/CartPole-v1", "optimizer": f"{own}:adam"}
    spec = resolve(given, current_defaults())
    assert spec.config["eps"] == 1e-3 and not {"beta0", "adam_reset"} & spec.config.keys()
    assert spec.id == resolve(given).id != resolve(given | {"eps": 1e-5}, current_defaults()).id
    assert learner("weight_decay=0.25", **given).descent.optimizer.defaults["weight_decay"] == 0.25
    with pytest.raises(BadInput, match="Invalid weight_decay"):
        learner("weight_decay=-1", **given)
    own.write_text(CODE + "# edited")
    assert resolve(given).id != spec.id


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("optimizer", "takes_gamma", "'gamma': it is taken"),
        ("optimizer", "needs_more", "rho .* needs a default"),
        ("optimizer", "no_step_size", "and then lr"),
        ("optimizer", "nothing", "must give a torch.optim.Optimizer"),
        ("network", "nothing", "must give a torch.nn.Module"),
        ("optimizer", "LBFGS", "missing .* 'closure'"),
        ("network", "no_step_size", "TypeError: .* 2 were given"),
        ("network", "wrong_inputs", "RuntimeError: .* shapes cannot be multiplied"),
        ("network", "weightless", "no weights to train"),
        ("network", "too_wide", "must give 3 outputs"),
    ],
)
def test_code_that_does_not_fit_is_refused(key, name, message, own):
    with pytest.raises(BadInput, match=message):
        learner("agent=ppo env=gym/CartPole-v1", **{key: f"{own}:{name}"})
