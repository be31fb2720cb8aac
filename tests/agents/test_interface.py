import copy
import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import streamrl
from tests.agents.float64 import flat, transitions

SHAPE = (4, 10, 10)
OBS = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)


def count(agent):
    return sum(w.numel() for w in agent.network.parameters())


def test_default_networks_have_the_published_shapes():
    atari = streamrl.make_agent("stream_q", (4, 84, 84), 6).network
    weights = [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (256, 256), (6, 256)]
    assert [w.shape for w in atari.parameters()] == [s for w in weights for s in (w, w[:1])]
    assert count(streamrl.make_agent("stream_q", SHAPE, 3)) == 16 * 37 + 128 * 1025 + 3 * 129
    assert count(streamrl.make_agent("stream_q", (4,), 2)) == 128 * 5 + 128 * 129 + 2 * 129


@pytest.mark.parametrize(
    ("shape", "sparsity", "kept"),
    [(SHAPE, 0.9, [3, 102, 12]), ((4,), 0.9, [1, 12, 12]), ((4,), 0, [4, 128, 128])],
)
def test_initialisation_is_sparse_but_leaves_each_unit_an_input(shape, sparsity, kept):
    parameters = list(streamrl.make_agent("stream_q", shape, 3, sparsity=sparsity).network.parameters())
    for weight, bias, inputs in zip(parameters[::2], parameters[1::2], kept, strict=True):
        rows = weight.flatten(1)
        assert (rows != 0).sum(1).tolist() == [inputs] * len(rows)
        assert 0.8 < rows.abs().max() * math.sqrt(rows.shape[1]) <= 1
        assert not bias.any()


@pytest.mark.parametrize(("shape", "actions"), [(SHAPE, 3), ((4, 84, 84), 18), ((6,), 4)])
def test_match_is_the_width_nearest_to_c51s_weight_count(shape, actions):
    c51 = count(streamrl.make_agent("stream_c51", shape, actions))
    assert count(streamrl.make_agent("stream_c51", shape, actions, hidden="match")) == c51
    width = list(streamrl.make_agent("stream_dqn", shape, actions, hidden="match").network.parameters())[
        -2
    ].shape[1]
    gaps = [
        abs(count(streamrl.make_agent("stream_dqn", shape, actions, hidden=width + k)) - c51)
        for k in (0, -1, 1)
    ]
    assert gaps[0] == min(gaps)


def test_a_distributional_head_is_action_major():
    agent = streamrl.make_agent("stream_qr", SHAPE, 3, quantiles=5)
    expected = agent.network(torch.from_numpy(OBS)).view(3, 5).mean(1).detach()
    np.testing.assert_allclose(agent.q_values(OBS), expected, atol=1e-6)


@pytest.mark.parametrize("how", ["in_place", "data", "vector", "assign"])
def test_writing_to_the_network_changes_the_agent(how):
    agent, donor = (streamrl.make_agent("stream_q", SHAPE, 3, seed=seed) for seed in (0, 1))
    network = agent.network
    assert not np.allclose(agent.q_values(OBS), donor.q_values(OBS))
    if how == "vector":
        nn.utils.vector_to_parameters(
            nn.utils.parameters_to_vector(donor.network.parameters()), network.parameters()
        )
    elif how == "data":
        for ours, theirs in zip(network.parameters(), donor.network.parameters(), strict=True):
            ours.data = theirs.data.clone()
    else:
        network.load_state_dict(copy.deepcopy(donor.network.state_dict()), assign=how == "assign")
    for one in (agent, donor):
        one.learn(OBS, 1, 1.0, -OBS, False)
    np.testing.assert_array_equal(flat(network), flat(donor.network))


@pytest.mark.parametrize(
    "change", [lambda net: net[0].requires_grad_(False), lambda net: net.append(nn.Tanh())]
)
def test_a_change_of_layers_is_refused_rather_than_ignored(change):
    agent = streamrl.make_agent("stream_q", SHAPE, 3)
    change(agent.network)
    with pytest.raises(streamrl.BadInput, match="replaced, frozen"):
        agent.act(OBS)


def test_other_calls_between_updates_change_nothing():
    plain, busy, source = (streamrl.make_agent("adaptive_q", SHAPE, 3) for _ in range(3))
    reused = np.empty(SHAPE, np.float32)
    for obs, *rest in transitions(source, SHAPE, 3, 20):
        plain.learn(obs, *rest)
        reused[:] = OBS
        busy.act(reused)
        reused[:] = obs
        busy.learn(reused, *rest)
    np.testing.assert_array_equal(flat(plain.network), flat(busy.network))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_a_copy_carries_on_alike_and_apart(clone):
    agent = streamrl.make_agent("stream_c51", SHAPE, 3, explore_steps=20)
    steps = list(transitions(agent, SHAPE, 3, 20))
    for step in steps[:10]:
        agent.learn(*step)
    histories = []
    for one in (clone(agent), agent):
        histories.append([(one.act(step[0]), one.learn(*step)) for step in steps[10:]])
    assert histories[0] == histories[1]


def test_a_loop_of_no_stated_length_explores_for_20_000_steps():
    assert streamrl.make_agent("stream_q", SHAPE, 3).settings.explore_steps == 20_000


def test_what_holds_a_network_is_copied_along_with_its_agent():
    agent = streamrl.make_agent("stream_q", SHAPE, 3)
    network, copied = pickle.loads(pickle.dumps((agent.network, agent)))
    assert network is copied.network
    assert copied.learn(OBS, 1, 1.0, -OBS, False) == agent.learn(OBS, 1, 1.0, -OBS, False)
    np.testing.assert_array_equal(flat(network), flat(agent.network))


def test_only_sarsa_takes_the_next_action_and_it_must():
    with pytest.raises(streamrl.BadInput, match="SARSA needs next_action"):
        streamrl.make_agent("stream_sarsa", SHAPE, 3).learn(OBS, 0, 1.0, OBS, False)
    with pytest.raises(streamrl.BadInput, match="only SARSA"):
        streamrl.make_agent("stream_q", SHAPE, 3).learn(OBS, 0, 1.0, OBS, False, next_action=1)


def test_exploration_follows_its_schedule():
    agent = streamrl.make_agent("stream_q", (3,), 4, explore_steps=10, explore_end=0.2)
    obs = np.ones(3, np.float32)
    for rate in (1.0, 0.6, 0.2, 0.2):
        others = np.mean([agent.act(obs) != agent.q_values(obs).argmax() for _ in range(4000)])
        assert others == pytest.approx(0.75 * rate, abs=0.025)
        for _ in range(5):
            agent.learn(obs, 0, 0.0, obs, False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": 3}, "action must be from 0 to 2"),
        ({"action": -1}, "action must be from 0 to 2"),
        ({"reward": math.nan}, "reward must be finite"),
        ({"obs": OBS.T}, r"obs must have shape \(4, 10, 10\)"),
        ({"next_obs": OBS * np.inf}, "next_obs must be finite"),
    ],
)
def test_a_bad_transition_is_refused_and_changes_nothing(change, message):
    agent, twin = (streamrl.make_agent("stream_q", SHAPE, 3) for _ in range(2))
    good = {"obs": OBS, "action": 0, "reward": 1.0, "next_obs": -OBS, "terminated": False}
    with pytest.raises(streamrl.BadInput, match=message):
        agent.learn(**good | change)
    assert [agent.learn(**good) for _ in range(2)] == [twin.learn(**good) for _ in range(2)]


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (("stream_c15", SHAPE, 3), {}, "Did you mean 'stream_c51'"),
        (("stream_dqn", SHAPE, 3), {"kappa": 2}, "setting 'kappa'"),
        (("stream_q", SHAPE, 3), {"normalise_rewards": True}, "an agent alone would ignore it"),
        (("stream_q", SHAPE, 3), {"network": nn.Flatten()}, "must be a function"),
        (("stream_q", (10, 10, 4), 3), {}, "no default network"),
        (("stream_q", SHAPE, 3), {"network": nn.Linear, "sparsity": 0.5}, "no effect on your own network"),
        (("stream_q", SHAPE, 3), {"eval_every": 5}, "an agent alone would ignore it"),
        (
            ("stream_q", SHAPE),
            {"action_shape": (2,)},
            "These agents take them: stream_ac, intentional_ac, ppo",
        ),
        (("stream_ac", SHAPE, 3), {"action_shape": (2,)}, "either num_actions or action_shape"),
        (("stream_q", SHAPE, 0), {}, "must be positive"),
        (("stream_q", SHAPE, 3), {"network": lambda *_: nn.Flatten()}, "must give 3 outputs"),
    ],
)
def test_a_bad_agent_is_refused(arguments, settings, message):
    with pytest.raises(streamrl.BadInput, match=message):
        streamrl.make_agent(*arguments, **settings)


@pytest.mark.parametrize("name", ["q_lambda", "adaptive_q", "stream_dqn", "stream_c51", "stream_qr"])
def test_divergence_is_caught(name):
    agent = streamrl.make_agent(name, SHAPE, 3, lr=1e30)
    with pytest.warns(RuntimeWarning, match="diverged"):
        agent.learn(OBS, 0, 1.0, -OBS, False)
    assert agent.diverged


def test_the_callers_float_mode_and_random_state_are_left_alone():
    before = torch.get_rng_state()
    streamrl.make_agent("adaptive_q", SHAPE, 3).learn(OBS, 0, 1.0, OBS, False)
    assert (np.float32(1e-38) / np.float32(100)).view(np.int32) != 0
    assert torch.equal(torch.get_rng_state(), before)
