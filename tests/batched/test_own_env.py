import numpy as np
import pytest

from streamrl.agents.dqn import DQN
from streamrl.envs.families import make_pool
from streamrl.envs.task import Task
from tests.batched.helpers import learner, settings

CODE = """
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

class Match(gymnasium.Env):
    \"""Shows 5 or 6, and pays for the action of that number.\"""

    action_space = observation_space = Discrete(2, start=5)

    def show(self, number):
        return number

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.number = self.np_random.integers(5, 7)
        return self.show(self.number), {}

    def step(self, action):
        return self.show(self.number), int(action == self.number), 1, 0, {}

class Nested(Match):
    observation_space = Dict(a=Discrete(2, start=5), b=Box(0, 1, (2,), np.float64))
    def show(self, number): return {"a": number, "b": np.ones(2)}

class Colour(Match):
    observation_space = Box(0, 255, (6, 5, 3), np.uint8)
    def show(self, number): return np.tile(np.uint8([number == 5, number == 6, 0]) * 255, (6, 5, 1))

class Grid(Match):
    observation_space = Box(0, 1, (2, 4, 4), np.uint8)
    def show(self, number): return np.tile(np.uint8([[[number == 5]], [[number == 6]]]), (1, 4, 4))

class Large(Match):
    observation_space = Box(0, 255, (200, 100, 3), np.uint8)
    def show(self, number): return np.full((200, 100, 3), 40 * number, np.uint8)
"""
SHAPES = {"Match": (2,), "Nested": (4,), "Colour": (3, 6, 5), "Grid": (2, 4, 4)}


@pytest.fixture
def own(tmp_path):
    (tmp_path / "envs.py").write_text(CODE)
    return f"gym/{tmp_path / 'envs.py'}"


@pytest.mark.parametrize("name", SHAPES)
def test_images_come_channels_first_and_all_else_flat(name, own):
    obs = make_pool(Task(f"{own}:{name}"), [0, 1]).obs
    assert obs.shape == (2, *SHAPES[name]) and obs.dtype == (np.uint8 if name == "Colour" else np.float32)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(
    "agent", ["ppo rollout_steps=4", "dqn learning_starts=20 batch_size=16 eval_every=400"]
)
def test_both_agents_learn_an_environment_of_the_users(agent, name, own):
    trained = learner(f"agent={agent} steps=400 hidden=32 lr=5e-3", env=f"{own}:{name}")
    trained.advance(400)
    assert np.mean(trained.evaluate(30)) > 0.85


def test_memory_estimate_follows_the_size_of_the_observations(own):
    small, large = (
        DQN.memory_bytes(settings("agent=dqn", env=f"{own}:{name}")) for name in ("Match", "Large")
    )
    assert 6e9 < large - small < 7e9  # 100,000 frames of 60 kB
