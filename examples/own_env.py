"""Your own Gymnasium environment, for any agent. From this folder:

streamrl train agent=adaptive_q env=gym/own_env.py:Corridor steps=2e4 --out runs/corridor
"""

import gymnasium


class Corridor(gymnasium.Env):
    """Walk left or right. The right end pays 1, the left end nothing, and each step costs 0.01."""

    observation_space = gymnasium.spaces.Discrete(9)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(2, 7))
        return self.position, {}

    def step(self, action):
        self.position += 1 if action else -1
        reward = (self.position == 8) - 0.01
        return self.position, reward, self.position in (0, 8), False, {}
