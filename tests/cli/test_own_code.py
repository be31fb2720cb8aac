"""The examples of users' own code, as their docstrings run them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import streamrl
from streamrl.cli.main import main
from streamrl.records import RunFolder
from tests.agents.float64 import Float64Agent, assert_matches

EXAMPLES = Path(__file__).parents[2] / "examples"
SHAPE = (4, 10, 10)


@pytest.fixture
def train(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(words):
        assert main(["train", *words.split(), "--out", "runs"]) == 0
        return RunFolder.open("runs").trials()

    return run


def late_return(record):
    episodes = record.table("episodes")
    return episodes["return"][episodes["step"] > 0.8 * record.step].mean()


def test_the_example_rule_does_what_it_says(monkeypatch):
    @torch.no_grad()
    def cautious_step(self, delta):
        s = self.s
        for w, z, v in zip(self.weights, self.z, self.v, strict=True):
            z.mul_(s.gamma * s.lam).add_(w.grad)
            v.lerp_(w.grad**2, 1 - s.gamma * s.lam)
            w += s.lr * (np.clip(delta, -1, 1) * (z * w.grad > 0) * z / (v.sqrt() + s.eps) - s.decay * w)

    monkeypatch.setattr(Float64Agent, "trace_step", cautious_step)
    agent = streamrl.make_agent(f"{EXAMPLES}/own_rule.py:CautiousQ", SHAPE, 3, hidden=16, decay=0.5)
    assert agent.fused
    assert_matches(agent, SHAPE, 3)


def test_a_rule_learns_and_an_edit_makes_a_new_trial(train):
    words = "agent=own_rule.py:CautiousQ env=minatar/breakout steps=2e4"
    (learned,) = train(words)
    assert late_return(learned) > 1.5  # a random policy gets 0.4
    source = Path("own_rule.py")
    source.write_text(source.read_text().replace("return self.lr *", "return 0 *"))
    (frozen,) = (record for record in train(words) if record.id != learned.id)
    assert not frozen.table("telemetry")["update_norm"].any()


@pytest.mark.parametrize(("name", "fused"), [("deeper", True), ("Gated", False)])
def test_the_example_networks_train(train, name, fused):
    agent = streamrl.make_agent("stream_q", SHAPE, 3, network=f"own_network.py:{name}")
    assert agent.fused == fused
    assert_matches(agent, SHAPE, 3)
    (record,) = train(f"agent=stream_c51 env=minatar/breakout network=own_network.py:{name} steps=200")
    assert len(streamrl.load_final(record.path)["network"]) == 6


def test_the_example_environment_is_solved(train):
    (record,) = train("agent=adaptive_q env=gym/own_env.py:Corridor steps=1e4")
    assert late_return(record) > 0.9


@pytest.mark.parametrize("command", [["train"], ["sweep", "own_rule.yaml", "variants=cautious_q"]])
def test_a_rule_that_cant_be_compiled_is_refused_before_anything_is_written(train, capsys, command):
    source = Path("own_rule.py")
    source.write_text(source.read_text().replace("self.eps)", "self.esp)"))
    assert main([*command, "agent=own_rule.py:CautiousQ", "env=minatar/breakout", "--out", "runs"]) == 2
    assert "'esp'. Did you mean 'eps'" in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("own_env.py", "False, {}", "{}", "the first step with gym/own_env.py:Corridor failed: ValueError"),
        ("own_env.py", "- 0.01", "* float('inf')", "gave the reward nan"),
        ("own_env.py", "self.np_random", "self.rng", "own_env.py, line 17: AttributeError"),
        (
            "own_network.py",
            "observation_shape[0]",
            "6",
            "deeper fails on a float32 batch of shape (1, 4, 10, 10)",
        ),
    ],
)
def test_code_that_cant_take_a_step_is_refused(train, capsys, file, old, new, message):
    Path(file).write_text(Path(file).read_text().replace(old, new))
    own = (
        ["env=gym/own_env.py:Corridor"]
        if "env" in file
        else ["envs=minatar", "network=own_network.py:deeper"]
    )
    assert main(["sweep", "quickstart", "agent=stream_q", *own, "--out", "runs"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_an_environment_that_draws_from_numpys_global_generator_repeats(train):
    source = Path("own_env.py")
    source.write_text(
        "import numpy\n" + source.read_text().replace("self.np_random.integers", "numpy.random.randint")
    )
    histories = []
    for _ in range(2):
        histories.append(train("agent=stream_q env=gym/own_env.py:Corridor steps=500")[0].csv("episodes"))
        shutil.rmtree("runs")
    assert histories[0] == histories[1]
