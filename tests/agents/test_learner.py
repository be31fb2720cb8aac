import io
from pathlib import Path

import numpy as np
import pytest
import torch

from streamrl.agents.streaming_learner import StreamingLearner
from streamrl.seeds import GlobalRandom
from streamrl.spaces import resolve, typed

EXAMPLES = Path(__file__).parents[2] / "examples"
NOISY_NETWORK = """
from torch import nn

def make(shape, outputs):
    return nn.Sequential(
        nn.Conv2d(shape[0], 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.2), nn.Flatten(), nn.Linear(256, outputs)
    )
"""


def learner(**given):
    given = {"agent": "adaptive_q", "env": "minatar/breakout", "steps": 2000} | given
    return StreamingLearner(typed(resolve(given).config))


def saved(one):
    file = io.BytesIO()
    torch.save(one.state(), file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def assert_same_end(one, other):
    for part in ("networks", "normalisers"):
        torch.testing.assert_close(one.final()[part], other.final()[part], rtol=0, atol=0)
    np.testing.assert_equal(one.telemetry(), other.telemetry())


def assert_resumes_exactly(steps, **given):
    whole, pieces = learner(steps=steps, **given), learner(steps=steps, **given)
    episodes = []
    for until in (1, steps // 3, steps // 2 + 1, steps):
        episodes += pieces.advance(until)
        state, pieces = saved(pieces), learner(steps=steps, **given)
        assert pieces.restore(state)
    assert episodes == whole.advance(steps)
    assert_same_end(whole, pieces)


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("stream_q", "minatar/breakout", {}),
        ("adaptive_q", "minatar/asterix", {"trace_reset": "watkins_and_variance"}),
        ("q_lambda", "minatar/freeway", {"max_episode_steps": 300}),
        ("stream_dqn", "minatar/seaquest", {"adam_reset": "mr", "adam_reset_every": 500}),
        ("stream_c51", "minatar/space_invaders", {"adam_reset": "rel", "adam_reset_every": 70}),
        ("stream_qr", "minatar/breakout", {"hidden": 37}),
        ("stream_q", "atari/breakout", {}),
        ("stream_sarsa", "gym/CartPole-v1", {}),
        ("intentional_q", "minatar/breakout", {"hidden": 37}),
        ("qrc", "minatar/breakout", {"hidden": 37, "explore_steps": 10}),
        ("stream_ac", "gym/Hopper-v5", {}),
        ("intentional_ac", "gym/Pendulum-v1", {}),
        ("intentional_ac", "minatar/breakout", {"hidden": 37}),
    ],
)
def test_resumes_bit_for_bit(agent, env, settings):
    assert_resumes_exactly(600 if env.startswith("atari") else 1500, agent=agent, env=env, **settings)


def test_a_network_with_dropout_and_running_statistics_resumes_bit_for_bit(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY_NETWORK)
    assert_resumes_exactly(120, network=f"{tmp_path}/noisy.py:make")


@pytest.mark.parametrize("agent", ["stream_dqn", "stream_q", "stream_ac"])
def test_a_torch_optimiser_resumes_bit_for_bit(agent):
    assert_resumes_exactly(
        90, agent=agent, env="gym/CartPole-v1", optimizer=f"{EXAMPLES}/muon.py:Muon", hidden=16
    )


def test_a_whole_agent_resumes_bit_for_bit_and_evaluation_leaves_it_alone():
    given = {"agent": f"{EXAMPLES}/redo.py:ReDo", "env": "gym/CartPole-v1", "recycle_every": 20, "hidden": 16}
    with GlobalRandom(0):
        whole = learner(steps=120, **given)
        episodes = whole.advance(120)
    with GlobalRandom(0):
        pieces, found = learner(steps=120, **given), []
        for until in (1, 50, 120):
            found += pieces.advance(until)
            with GlobalRandom(1):
                assert len(pieces.evaluate(2)) == 2
                state, pieces = saved(pieces), learner(steps=120, **given)
                assert pieces.restore(state)
    assert found == episodes
    assert_same_end(whole, pieces)
    assert 0 <= whole.telemetry()["dormant_share"] < 1


def test_a_time_out_is_terminal_only_beside_the_time_feature():
    def last_error(time_feature):
        settings = {
            "max_episode_steps": 2,
            "normalise_rewards": False,
            "lr": 1e-30,
            "time_feature": time_feature,
        }
        one = learner(agent="stream_ac", env="gym/CartPole-v1", **settings)
        critic = one.networks["critic"][-1]
        critic.weight.data[:], critic.bias.data[:] = 0, 100
        one.advance(1), one.telemetry(), one.advance(2)
        return one.telemetry()["td_error"]

    assert last_error(True) == pytest.approx(99)
    assert last_error(False) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("env", ["minatar/breakout", "atari/breakout", "gym/CartPole-v1"])
def test_evaluation_leaves_training_alone(env):
    plain, evaluated = (learner(env=env, max_episode_steps=50) for _ in range(2))
    episodes = evaluated.advance(77)
    scores = evaluated.evaluate(3)
    assert len(scores) == 3
    assert scores == evaluated.evaluate(3)
    assert episodes + evaluated.advance(200) == plain.advance(200)
    assert_same_end(plain, evaluated)


def test_evaluation_ends_where_the_game_never_would():
    one = learner(env="minatar/seaquest", max_episode_steps=400, eval_every=1, eval_explore=0)
    head = list(one.networks["q"].parameters())[-1]
    head.data[0] = 100  # it stays at the surface
    assert one.evaluate(2) == [0, 0]


def test_seeds_differ_and_optimisers_are_paired():
    exploring = {"explore_end": 1}
    episodes = learner(**exploring).advance(500)
    assert episodes == learner(agent="stream_c51", **exploring).advance(500)
    assert episodes != learner(seed=1, **exploring).advance(500)


def test_a_diverging_run_stops_at_that_step():
    one = learner(agent="q_lambda", lr=1e12)
    one.advance(2000)
    assert one.diverged
    before = learner(agent="q_lambda", lr=1e12)
    before.advance(one.step - 1)
    assert not before.diverged
    assert all(w.isfinite().all() for w in before.final()["network"].values())


@pytest.mark.slow
def test_stream_q_learns_breakout_as_its_authors_code_does():
    """Their four seeds gave 4.61 to 5.04. One seed in six lags, and the CPU's rounding decides which."""

    def late_return(seed):
        episodes = learner(agent="stream_q", steps=150_000, seed=seed).advance(150_000)
        return np.mean([score for step, score, _ in episodes if step > 100_000])

    assert any(4.4 < late_return(seed) < 5.6 for seed in range(4))
