import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from streamrl import BadInput
from streamrl.seeds import GlobalRandom
from streamrl.settings.completion import complete
from streamrl.spaces import resolve
from tests.batched.helpers import after_each_update, learner, settings, through_a_file, weights

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_optimizer.py"
LION, NORMED = f"{EXAMPLE}:Lion", f"{EXAMPLE}:normed_mlp"
OWN = Path(__file__).with_name("own_code.py")
PPO = "agent=ppo env=minatar/breakout steps=96 num_envs=2 rollout_steps=8 epochs=1 minibatches=2"
DQN = "agent=dqn env=minatar/breakout steps=96 learning_starts=8 target_every=20 batch_size=4"
HOLDERS = "Delegates Aliases Splits HasHelper InFloat64 InViews InClosures OnWeights InGlobals Scheduled"
SHIPPED = "AdamW AdamWScheduleFree wrapped_schedule_free Prodigy"


def fresh(line, scratch=None, **more):
    """As in a new process, where the user's file has not run yet."""
    for name in [name for name in sys.modules if name.startswith("streamrl_user_")]:
        del sys.modules[name]
    return learner(line, scratch, **more)


def with_optimizer(name, line=f"{PPO} hidden=4", **more):
    return fresh(line, optimizer=f"{OWN}:{name}", **more)


@pytest.mark.slow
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
        window = plain.telemetry()
        assert (window["max_update"], window["step_size"]) == pytest.approx((size, size), rel=1e-3)
    assert not torch.equal(weights(forgetful.network), weights(plain.network))


@pytest.mark.parametrize("name", [*HOLDERS.split(), *SHIPPED.split()])
def test_an_optimiser_resumes_to_identical_weights_however_it_holds_its_state(name):
    whole = with_optimizer(name)
    start = weights(whole.network)
    whole.advance(96)
    expected, state = whole.final()["network"], None
    assert not whole.diverged and not torch.equal(weights(whole.network), start)
    for step in (16, 48, 96):
        part = with_optimizer(name)
        assert state is None or part.restore(state)
        part.advance(step)
        part.telemetry(), part.evaluate(1)
        state = through_a_file(part.state())
    torch.testing.assert_close(part.final()["network"], expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["Delegates", "Aliases", "Splits"])
def test_annealing_reaches_a_wrapped_optimiser(name):
    wrapper, plain = with_optimizer(name), with_optimizer("Adam")
    for each in (wrapper, plain):
        each.advance(96)
    assert torch.equal(weights(wrapper.network), weights(plain.network))
    assert plain.model.descent.optimizer.param_groups[0]["lr"] == pytest.approx(2e-3 / 6)


def test_a_schedule_free_optimiser_is_evaluated_and_kept_at_its_average():
    ppo = with_optimizer("AdamWScheduleFree", anneal_lr=False)
    ppo.advance(96)
    name, y = next(ppo.network.named_parameters())
    z = ppo.model.descent.optimizer.state[y]["z"]
    average, played = (y.detach() - 0.1 * z) / 0.9, []
    ppo.evaluate(1, lambda frame: played.append(y.detach().clone()))
    final = through_a_file(ppo.final())
    for found in (played[0], final["network"][name]):
        assert (found - average).norm() < 0.01 * (y - average).norm()

    loaded, branch = with_optimizer("AdamWScheduleFree"), with_optimizer("AdamWScheduleFree")
    loaded.load(final), branch.start_from(final)
    torch.testing.assert_close(loaded.final()["network"], final["network"], rtol=0, atol=0)
    torch.testing.assert_close(weights(branch.network), weights(ppo.network))


def test_a_branch_keeps_the_optimisers_state_under_new_settings_and_another_optimiser_starts_fresh():
    first = with_optimizer("Prodigy")
    first.advance(96)
    final, (before,) = through_a_file(first.final()), first.model.descent.optimizer.param_groups
    branch = with_optimizer("Prodigy", beta2=0.9, weight_decay=0.5)
    branch.start_from(final)
    (group,) = branch.model.descent.optimizer.param_groups
    assert (group["lr"], group["betas"], group["weight_decay"]) == (1, (0.9, 0.9), 0.5)
    assert (group["k"], group["d"]) == (12, before["d"]) and before["d"] > 1e-6
    for other in (with_optimizer("AdamW"), fresh(f"{PPO} hidden=4")):
        other.start_from(final)
        assert torch.equal(weights(other.network), weights(first.network))
        other.advance(16)
        assert not other.diverged


@pytest.mark.parametrize("line", [PPO, DQN, f"{DQN} target_update=polyak"])
@pytest.mark.parametrize("optimizer", ["adam", LION])
def test_a_networks_state_hooks_and_randomness_survive_resumes_evaluation_and_telemetry(
    line, optimizer, tmp_path
):
    def run(stops):
        state, random = None, GlobalRandom(1)
        for step in stops:
            with GlobalRandom(step if state else 0):  # what it drew as it was built must come back too
                part = fresh(line, tmp_path, network=f"{OWN}:Stateful", optimizer=optimizer)
            assert state is None or part.restore(state)
            with random:
                part.advance(step)
                window = part.telemetry()
                part.evaluate(1), part.final()
            state = through_a_file(part.state())
        assert 0 <= window["dormant_share"] < 1 and "grad_norm/norm1" in window
        return part

    whole, cut = run([96]), run([30, 50, 96])
    torch.testing.assert_close(cut.final()["network"], whole.final()["network"], rtol=0, atol=0)
    assert 0.4 < (cut.network.first.weight == 0).float().mean() < 0.6
    assert cut.network.norm.num_batches_tracked == sum(periods for _, periods, *_ in cut.profile())
    loaded = fresh(line, network=f"{OWN}:Stateful", optimizer=optimizer)
    loaded.load(through_a_file(cut.final()))
    assert loaded.network.calls == cut.network.calls and torch.equal(loaded.network.mean, cut.network.mean)


def test_the_target_takes_a_networks_plain_attributes_too():
    dqn = fresh(DQN, network=f"{OWN}:Stateful")
    dqn.advance(20)
    assert dqn.network.mean.any() and torch.equal(dqn.networks["target"].mean, dqn.network.mean)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("AdamW", {"beta2": 0.99, "foreach": True}, {"betas": (0.9, 0.99), "foreach": True, "fused": None}),
        ("Prodigy", {}, {"lr": 1, "growth_rate": math.inf, "beta3": None, "slice_p": 1}),
        (
            "Prodigy",
            {"growth_rate": 2, "beta3": 0.5, "weight_decay": 0.01},
            {"beta3": 0.5, "weight_decay": 0.01},
        ),
        ("Rprop", {"etas_1": 1.5}, {"etas": (0.5, 1.5), "step_sizes": (1e-6, 50)}),
        ("Adafactor", {"eps_1": 0.01}, {"eps": (None, 0.01)}),
    ],
)
def test_tuples_none_and_infinities_are_settings_too(name, given, expected):
    (group,) = with_optimizer(name, anneal_lr=False, **given).model.descent.optimizer.param_groups
    assert {key: group[key] for key in expected} == expected


def test_an_optimisers_arguments_are_settings_in_place_of_adams():
    given = {"agent": "ppo", "env": "gym/CartPole-v1", "optimizer": f"{OWN}:adam"}
    assert resolve(given).config["eps"] == 1e-3 and "beta0" not in resolve(given).config
    assert len({resolve(given | more).id for more in ({}, {"eps": 1e-5}, {"optimizer_rank": 2})}) == 3
    optimizer = learner(
        "weight_decay=0.25 optimizer_gamma=0.1 optimizer_rank=2", **given
    ).model.descent.optimizer
    assert optimizer.defaults["weight_decay"] == 0.25 and repr(optimizer.given) == "(0.1, 2)"


def test_adam_reset_reaches_a_users_adamw():
    ppo, seen = with_optimizer("AdamW", adam_reset="rel"), []
    after_each_update(
        ppo, lambda: seen.append(int(next(iter(ppo.model.descent.optimizer.state.values()))["step"]))
    )
    ppo.advance(48)
    assert seen == [1, 2] * 3
    with pytest.raises(BadInput, match="adam_reset"):
        complete(type(settings(PPO, optimizer=LION)), {"optimizer": LION, "adam_reset": "rel"}, "gym")


@pytest.mark.parametrize(("name", "known_whole"), [("AdamW", True), ("Aliases", False), ("InFloat64", False)])
def test_an_optimiser_in_a_checkpoint_of_version_0_1_resumes_and_is_annealed(name, known_whole):
    first, resumed = with_optimizer(name), with_optimizer(name)
    first.advance(32)
    old = {"state_dict": first.model.descent.optimizer.state_dict(), "attributes": {}}
    state = through_a_file(first.state() | {"optimizer": old})
    del state["normalisers"], state["meter"]["by_layer"]
    assert resumed.restore(state) == known_whole
    torch.testing.assert_close(
        resumed.model.descent.optimizer.state_dict()["state"], old["state_dict"]["state"]
    )
    first.advance(96), resumed.advance(96)
    torch.testing.assert_close(weights(resumed.network), weights(first.network))


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("optimizer", "needs_more", "rho .* needs a default"),
        ("optimizer", "no_step_size", "and then lr"),
        ("optimizer", "nothing", "must give a torch.optim.Optimizer"),
        ("optimizer", "LBFGS", "missing .* 'closure'"),
        ("optimizer", "HasGenerator", "`sizes` of HasGenerator can't be checkpointed"),
        ("optimizer", "Unseeded", "takes other steps after a checkpoint"),
        ("optimizer", "IgnoresGroups", "can't be annealed"),
        ("optimizer", "adam weight_decay=-1", "Invalid weight_decay"),
        ("optimizer", "wrapped_schedule_free adam_reset=mr", "adam_reset is for Adam"),
        ("network", "nothing", "must give a torch.nn.Module"),
        ("network", "no_step_size", "TypeError: .* 2 were given"),
        ("network", "wrong_inputs", "RuntimeError: .* shapes cannot be multiplied"),
        ("network", "weightless", "no weights to train"),
        ("network", "too_wide", "must give 3 outputs"),
    ],
)
def test_code_that_does_not_fit_is_refused(key, name, message):
    name, _, more = name.partition(" ")
    with pytest.raises(BadInput, match=message):
        learner(f"agent=ppo env=gym/CartPole-v1 {more}", **{key: f"{OWN}:{name}"}).advance(1)
