import subprocess
import sys
import weakref
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

from streamrl import BadInput, heartbeat
from streamrl.agents.dqn import DQN
from streamrl.spaces import load_space
from tests.batched.helpers import learner, settings, through_a_file, weights

SMALL = {
    "ppo": "agent=ppo steps=1000 num_envs=2 rollout_steps=16 epochs=2 adam_reset=rel hidden=16",
    "dqn": "agent=dqn steps=1000 learning_starts=20 buffer_size=60 target_every=50 batch_size=4"
    " adam_reset=rel hidden=16",
}
agents = pytest.mark.parametrize("agent", SMALL)


def finish(trained, step):
    games = trained.advance(step)
    return games, weights(trained.network).tolist(), trained.profile(), trained.telemetry()


@agents
def test_cuts_evaluations_and_checkpoints_never_change_a_run(agent, tmp_path):
    line = f"{SMALL[agent]} env=minatar/breakout"
    expected, cut, games = finish(learner(line), 320), learner(line, tmp_path), []
    for step in (1, 33, 77, 200):
        games += cut.advance(step)
        assert cut.evaluate(2) == cut.evaluate(2)
        cut.state(), cut.final(), cut.policy(0), cut.observations()
        torch.rand(3)
    last, *rest = finish(cut, 320)
    assert (games + last, *rest) == expected


@pytest.mark.parametrize(
    ("agent", "env"),
    [(agent, env) for agent in SMALL for env in ("minatar/breakout", "gym/CartPole-v1")]
    + [("ppo", "gym/Hopper-v5 minibatches=2")],
)
def test_resume_is_exact_from_either_of_the_last_two_states(agent, env, tmp_path):
    line = f"{SMALL[agent]} env={env}"
    first, states, games = learner(line, tmp_path), [], []
    for step in (90, 171):
        games += first.advance(step)
        states.append((first.state(), len(games)))
    last, *rest = finish(first, 400)
    for state, before in states:
        resumed = learner(line, tmp_path)
        assert resumed.restore(through_a_file(state))
        assert finish(resumed, 400) == (games[before:] + last, *rest)


@agents
def test_unsaved_games_are_stood_in_for_and_all_else_carries_over(agent, tmp_path):
    line = f"{SMALL[agent]} env=atari/breakout max_episode_steps=20"
    first, resumed = learner(line, tmp_path), learner(line, tmp_path)
    first.advance(62)
    state = through_a_file(first.state())
    assert not first.exact and not resumed.restore(state)
    again = resumed.state()
    for part in ("network", "meter"):
        torch.testing.assert_close(again[part], state[part], rtol=0, atol=0)
    torch.testing.assert_close(again["optimizer"]["state"], state["optimizer"]["state"], rtol=0, atol=0)
    assert (again["step"], again["rng"], again["restarts"]) == (state["step"], state["rng"], 1)
    assert state["optimizer"]["state"][0]["step"] == {"ppo": 8, "dqn": 3}[agent]
    assert [age for _, age in resumed.unfinished()] == [age for _, age in first.unfinished()] != [0, 0]
    assert resumed.advance(110)


@pytest.mark.parametrize("agent", ["ppo anneal_lr=false", "dqn explore_steps=50 max_episode_steps=3"])
def test_a_longer_run_continues_from_a_shorter_ones_last_state(agent, tmp_path):
    name, more = agent.split(" ", 1)
    line = f"{SMALL[name].replace('buffer_size=60', '')} {more} env=minatar/breakout"
    short, longer, whole = (learner(line, tmp_path, steps=steps) for steps in (96, 320, 320))
    games = short.advance(96)
    assert short.exact and longer.restore(through_a_file(short.state()))
    last, *rest = finish(longer, 320)
    assert (games + last, *rest) == finish(whole, 320)


@pytest.mark.parametrize(
    ("agent", "env"), [("dqn", "gym/CartPole-v1"), ("ppo", "gym/Hopper-v5 minibatches=2")]
)
def test_a_branch_has_the_weights_moments_and_normalisers_under_its_own_settings(agent, env):
    line = f"{SMALL[agent]} env={env}"
    first, branch = learner(line), learner(line, seed=5, lr=0.5)
    first.advance(130)
    final = through_a_file(first.final())
    branch.start_from(final)
    found = branch.final()
    for part in (final, found):
        part["normalisers"].get("rewards", {}).pop("returns", None)  # of the games in progress
    for part in ("network", "optimizer", "normalisers"):
        torch.testing.assert_close(found[part], final[part], rtol=0, atol=0)
    assert (branch.step, branch.telemetry()["step_size"]) == (0, 0.5)
    if agent == "dqn":
        assert torch.equal(weights(branch.networks["target"]), weights(first.network))
    with pytest.raises(BadInput, match=r"has shape \(17, \d+\) here, and shape \(16, \d+\) there"):
        learner(line, hidden=17).start_from(final)
    with pytest.raises(BadInput, match=r"doesn't fit|same normalise_observations"):
        learner("agent=ppo env=gym/CartPole-v1").start_from(final)


@pytest.mark.parametrize(
    ("agent", "env"), [("dqn", "gym/CartPole-v1"), ("ppo", "gym/Hopper-v5 minibatches=2")]
)
def test_a_loaded_agent_plays_raw_observations_as_its_evaluations_did(agent, env):
    first, loaded = (learner(f"{SMALL[agent]} env={env}") for _ in range(2))
    first.advance(130)
    loaded.load(through_a_file(first.final()))
    loaded.step = first.step
    assert loaded.evaluate(3) == first.evaluate(3)

    game, act = gymnasium.make(env.split()[0].removeprefix("gym/")), loaded.policy(7)
    obs, rng = game.reset(seed=0)[0], np.random.default_rng(7)
    for _ in range(5):
        action, expected = act(obs), first._act_on(np.float32([obs]), rng, True)[0]
        assert action in game.action_space
        np.testing.assert_allclose(action, np.clip(expected, -1, 1), atol=1e-5)
        obs = game.step(action)[0]


@agents
def test_evaluation_gives_a_frame_and_a_heartbeat_for_each_step(agent):
    trained, frames, beats = (
        learner(f"{SMALL[agent]} env=minatar/freeway max_episode_steps=6"),
        [],
        heartbeat.beats(),
    )
    trained.evaluate(2, frames.append)
    assert len(frames) == 12 <= heartbeat.beats() - beats
    assert frames[0].dtype == np.uint8 and frames[0].shape[2] == 3 and (frames[0] != frames[5]).any()


def test_dormant_units_are_those_that_never_fire():
    dqn = learner(f"{SMALL['dqn']} env=minatar/breakout")
    dqn.advance(10)
    _, conv_bias, _, dense_bias, _, _ = (parameter.data for parameter in dqn.network.parameters())
    conv_bias[:], dense_bias[:] = 5, 1000
    conv_bias[:3], dense_bias[:5] = -1000, -1000
    assert dqn.telemetry()["dormant_share"] == (3 + 5) / (16 + 16)


@agents
def test_a_run_that_goes_non_finite_ends_at_the_same_step_however_it_is_cut(agent):
    line = f"{SMALL[agent]} env=gym/CartPole-v1 lr=1e15"
    whole, cut, games = learner(line), learner(line), []
    while not cut.diverged:
        games += cut.advance(cut.step + 1)
    assert whole.advance(1000) == games
    assert whole.diverged and whole.step == cut.step == {"ppo": 32, "dqn": 28}[agent]


@agents
def test_a_closed_learner_is_freed_without_waiting_for_the_collector(agent):
    ended = learner(f"{SMALL[agent]} env=minatar/breakout")
    ended.advance(64)
    ended.close()
    remains = weakref.ref(ended)
    del ended
    assert remains() is None


def test_training_leaves_the_callers_torch_as_it_was():
    before = torch.get_rng_state(), torch.get_num_threads()
    learner(f"{SMALL['dqn']} env=gym/CartPole-v1 threads=2").advance(30)
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]
    assert torch.tensor(1e-40) * 2 > 0


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_defaults_solve_cartpole(agent):
    trained, scores = learner(f"agent={agent} env=gym/CartPole-v1"), [0]
    while np.mean(scores) < 475 and trained.step < 100_000:
        trained.advance(trained.step + 5000)
        scores = trained.evaluate(5)
    assert np.mean(scores) >= 475


@pytest.mark.slow
def test_learners_run_without_envpool_or_ray():
    code = f"""
import sys
sys.modules.update(envpool=None, ray=None, wandb=None, ale_py=None)
import streamrl.agents.gpu_check
from tests.batched.helpers import learner
for line in {list(SMALL.values())}:
    assert learner(line + " env=minatar/breakout").advance(64)
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=__file__.rpartition("tests")[0])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("agent=ppo env=atari/pong minibatches=3", "must divide"),
        ("agent=ppo env=atari/pong minibatches=1024", "two steps or more"),
        ("agent=dqn env=atari/pong gae_lambda=0.9", "belongs to ppo"),
        ("agent=dqn env=craftax/classic", "can't train on"),
    ],
)
def test_settings_that_do_not_fit_are_refused(line, message):
    with pytest.raises(BadInput, match=message):
        settings(line)


def test_a_trial_that_would_outgrow_the_machine_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=4e9))
    monkeypatch.setattr("psutil.swap_memory", lambda: SimpleNamespace(total=1e9))
    with pytest.raises(BadInput, match=r"has 5\.0\. Lower buffer_size"):
        learner("agent=dqn env=atari/pong")


def test_memory_estimate_covers_the_replay_that_a_run_can_fill():
    full, short = (DQN.memory_bytes(settings("agent=dqn env=atari/pong", steps=n)) for n in (1e7, 1e4))
    assert 7.5e9 < full < 9e9 and short < 1.1e9


@pytest.mark.parametrize(
    ("space", "trials"),
    [
        ("ppo_atari57", 57 * 33),
        ("dqn_atari10", 300),
        ("dqn_asadi12", 360),
        ("dqn_polyak", 200),
        ("ppo_craftax", 32),
        ("craftax_telemetry", 16),
        ("dqn_tuning", 225),
        ("ppo_atari_tuning", 1350),
        ("ppo_craftax_tuning", 324),
        ("reset_by_lr", 750),
    ],
)
def test_spaces_have_the_stated_number_of_trials(space, trials):
    assert len(load_space(space).trials()) == trials


def test_each_method_has_its_own_table():
    keys = ("lr", "gae_lambda", "ppo_clip", "max_grad_norm", "num_envs", "rollout_steps")
    table_2, table_3 = (2.5e-4, 0.95, 0.1, 0.5, 8, 128), (2e-3, 0.9, 0.1, 5, 8, 128)
    table_5, table_6 = (3e-4, 0.9, 0.2, 1, 512, 64), (1e-3, 0.7, 0.2, 5, 512, 64)
    for space, overrides, tables in [
        ("ppo_atari57", ["envs=atari/pong"], [table_2, table_3, table_3, table_2]),
        ("ppo_craftax", [], [table_5, table_6, table_5, table_5]),
    ]:
        trials = load_space(space, [*overrides, "seeds=1"]).trials()
        assert [tuple(trial.config[key] for key in keys) for trial in trials] == tables
        assert [trial.config["adam_reset"] for trial in trials] == ["none", "rel", "mr", "none"]


def test_a_continuous_run_that_goes_non_finite_diverges_rather_than_fail_its_game():
    ppo = learner("agent=ppo env=gym/Hopper-v5 rollout_steps=32 minibatches=1 epochs=1 lr=1e15")
    ppo.advance(1000)
    assert ppo.diverged and ppo.step == 64
