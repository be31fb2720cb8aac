import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from streamrl import BadInput
from streamrl.engine.batched.settings import memory_bytes
from streamrl.spaces import load_space, resolve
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
        cut.state()
        torch.rand(3)
    last, *rest = finish(cut, 320)
    assert (games + last, *rest) == expected


@agents
def test_resume_on_minatar_is_exact_from_either_of_the_last_two_states(agent, tmp_path):
    line = f"{SMALL[agent]} env=minatar/breakout"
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
@pytest.mark.parametrize("env", ["gym/CartPole-v1", "atari/breakout"])
def test_unsaved_games_start_afresh_and_all_else_carries_over(agent, env, tmp_path):
    line = f"{SMALL[agent]} env={env} max_episode_steps=20"
    first, resumed = learner(line, tmp_path), learner(line, tmp_path)
    seeds, make_pool = [], resumed._make_pool
    resumed._make_pool = lambda given: seeds.extend(given) or make_pool(given)
    first.advance(62)
    state = through_a_file(first.state())
    assert not resumed.restore(state)
    again = resumed.state()
    for part in ("network", "meter"):
        torch.testing.assert_close(again[part], state[part], rtol=0, atol=0)
    torch.testing.assert_close(again["optimizer"]["state"], state["optimizer"]["state"], rtol=0, atol=0)
    assert (again["step"], again["rng"]) == (state["step"], state["rng"])
    assert state["optimizer"]["state"][0]["step"] == {"ppo": 8, "dqn": 3}[agent]
    assert seeds == {"ppo": [2, 3], "dqn": [1]}[agent]
    games = resumed.advance(110)
    assert games and all(length <= 20 and step - state["step"] >= length - 1 for step, _, length in games)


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


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_defaults_solve_cartpole(agent):
    trained, scores = learner(f"agent={agent} env=gym/CartPole-v1"), [0]
    while np.mean(scores) < 475 and trained.step < 100_000:
        trained.advance(trained.step + 5000)
        scores = trained.evaluate(5)
    assert np.mean(scores) >= 475


def test_learners_run_without_envpool_or_ray():
    code = f"""
import sys
sys.modules.update(envpool=None, ray=None, wandb=None, ale_py=None)
import streamrl.engine.batched.gpu_check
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
    full, short = (resolve({"agent": "dqn", "env": "atari/pong", "steps": n}).config for n in (1e7, 1e4))
    assert 7.5e9 < memory_bytes(full) < 9e9 and memory_bytes(short) < 1.1e9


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
