"""Learners from a line of settings, and games that follow a script."""

import io

import numpy as np
import torch

from streamrl.agents.batched import make_learner
from streamrl.envs.pooled import Played, Pool
from streamrl.spaces import parse_overrides, resolve, typed


def settings(line, **more):
    return typed(resolve(parse_overrides(line.split()) | more).config)


def learner(line, scratch=None, **more):
    return make_learner(settings(line, **more), scratch)


def weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


class ScriptedPool(Pool):
    """One environment that repeats a script of (reward, event). It shows 10 x its game + its step."""

    num_actions = 2
    action_after_lost_life = 1

    def __init__(self, script):
        self.protocol, self.script, self.actions = {}, script, []
        self.game = self.clock = 0
        super().__init__(1)

    def _reset(self, envs):
        self.game, self.clock = self.game + 1, 0
        return np.float32([[10 * self.game]])

    def _play(self, actions, envs):
        reward, event = self.script[len(self.actions) % len(self.script)]
        self.actions.append(int(actions[0]))
        self.clock += 1
        flags = (np.array([name in event]) for name in ("over", "timed out", "life lost"))
        return Played(np.float32([[10 * self.game + self.clock]]), np.array([float(reward)]), *flags)

    def close(self):
        pass
