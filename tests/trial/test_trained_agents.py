"""`load_agent`, `evaluate` and `probe=`."""

import json

import gymnasium
import numpy as np
import pytest
from PIL import Image

from streamrl.cli.main import main
from streamrl.records import RunFolder
from streamrl.spaces import resolve
from streamrl.trial.final import load_agent
from tests.sweep.commands import outcome
from tests.trial.scripted import run

pytestmark = pytest.mark.slow

OWN = '''
import gymnasium, numpy, torch

class Ageing(gymnasium.Env):
    """Pays its age in hundreds of steps, and a little noise from the global generator."""
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    age = 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.age += 1
        return 0, self.age // 100 + numpy.random.random() / 10, True, False, {}

def vandal(window):
    size = sum(w.square().sum() for net in window.networks.values() for w in net.parameters()) ** 0.5
    window.network(window.observations).sum().backward()
    for tensor in (*window.network.parameters(), window.observations):
        tensor.data.zero_()
    return {"size": size, "length": numpy.random.random()} | ({"late": 1} if window.step > 300 else {})

def clashing(window):
    return {"mean_return": 1}
'''


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path / "own.py"


@pytest.mark.parametrize(("agent", "env"), [("stream_q", "minatar/breakout"), ("ppo", "gym/CartPole-v1")])
def test_a_reloaded_agent_plays_its_last_evaluation_and_is_filmed(tmp_path, capsys, agent, env):
    words = [f"agent={agent}", f"env={env}", "hidden=16", "steps=2048", "eval_every=1024", "eval_episodes=4"]
    assert main(["train", *words, "--out", str(tmp_path)]) == 0
    [record] = RunFolder.open(tmp_path).trials()
    last = record.table("evaluations")["return"][4:]
    assert f"{last.mean():.4g}" in capsys.readouterr().out

    assert main(["evaluate", str(tmp_path), "--video", "--video-steps=5", "--json"]) == 0
    [played] = json.loads(capsys.readouterr().out)["trials"]
    assert played["returns"] == last.tolist()
    with Image.open(played["video"]) as video:
        assert 1 < video.n_frames <= 5 and min(video.size) >= 320
    assert main(["evaluate", str(tmp_path), "seed=1"]) == 2


def test_a_reloaded_agent_acts_on_raw_observations(tmp_path):
    given = {"agent": "stream_q", "env": "gym/CartPole-v1", "steps": 10_000, "eval_every": "100%"}
    record = run(RunFolder.create(tmp_path), resolve(given))
    agent, env, returns = load_agent(record.path), gymnasium.make("CartPole-v1"), []
    for seed in range(10):
        (obs, _), over = env.reset(seed=seed), False
        returns.append(0)
        while not over:
            obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
            over, returns[-1] = terminated or truncated, returns[-1] + reward
    assert np.mean(returns) == pytest.approx(record.table("evaluations")["return"].mean(), rel=0.3)
    assert np.mean(returns) > 44  # twice a random policy's


@pytest.mark.parametrize("agent", ["stream_q", "ppo"])
def test_neither_a_probe_nor_evaluation_nor_a_stop_changes_training(tmp_path, own, agent):
    given = {"agent": agent, "env": f"gym/{own}:Ageing", "hidden": 16, "steps": 512, "log_every": 128}
    given |= {"num_envs": 1} if agent == "ppo" else {}
    folder = RunFolder.create(tmp_path / "run")
    plain = run(folder, resolve(given))
    spec = resolve(given | {"probe": f"{own}:vandal", "eval_every": 256, "eval_episodes": 1})
    run(folder, spec, until=200)
    probed = run(folder, spec)
    assert [outcome(probed)[i] for i in (1, 4)] == [outcome(plain)[i] for i in (1, 4)]

    telemetry = probed.table("telemetry")
    assert telemetry["size"].tolist() == pytest.approx(telemetry["weight_norm"].tolist(), rel=1e-4)
    assert telemetry["late"].isna().tolist() == [True, True, False, False]
    assert [int(score) for score in load_agent(probed.path).evaluate(1)] == [5]  # not a new environment's 0


def test_a_probe_that_takes_a_columns_name_is_refused_at_once(tmp_path, own, capsys):
    words = ["agent=stream_q", "env=gym/CartPole-v1", f"probe={own}:clashing", "--out", str(tmp_path / "run")]
    assert main(["train", *words]) == 2
    assert "the telemetry has that already" in capsys.readouterr().err and not (tmp_path / "run").exists()
