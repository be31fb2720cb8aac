import textwrap

import pytest

HEAD = """
import itertools, os, random, socket, threading
import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

class Base(gym.Env):
    observation_space, action_space, length = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2), 7

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return self.show(), {}

    def step(self, action):
        self.t += 1
        return self.show(), self.pay(action), self.ends(), False, {}

    def begin(self): pass
    def show(self): return np.float32([self.t, self.np_random.random()])
    def pay(self, action): return float(action)
    def ends(self): return self.t == self.length
"""


@pytest.fixture
def own(tmp_path):
    """The name of `Env` in a user's file with this code."""

    def write(code):
        (tmp_path / "mine.py").write_text(HEAD + textwrap.dedent(code))
        return f"gym/{tmp_path / 'mine.py'}:Env"

    return write
