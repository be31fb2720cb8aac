"""Learners from a line of settings, and games that follow a script."""

import io

import numpy as np
import torch

from streamrl.agents.table import agent_class, typed
from streamrl.envs.actions import Actions
from streamrl.envs.pooled import Played, Pool
from streamrl.spaces import parse_overrides, resolve


def settings(line, **more):
    return typed(resolve(parse_overrides(line.split()) | more).config)


def learner(line, scratch=None, pool=None, **more):
    made = settings(line, **more)
    return agent_class(made.agent)(made, scratch, pool)


def after_each_update(trained, note):
    update = trained.update
    trained.update = lambda *arrays: (update(*arrays), note())[0]


def adams_state(trained):
    return trained.model.descent.final()["state"][0]


def weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


class ScriptedPool(Pool):
    """One environment that repeats a script of (reward, event). It shows 10 x its game + its step."""

    actions = Actions(2)
    action_after_lost_life = 1

    def __init__(self, script):
        self.protocol, self.script, self.taken = {}, script, []
        self.game = self.clock = 0
        super().__init__(1)

    def _reset(self, envs):
        self.game, self.clock = self.game + 1, 0
        return np.float32([[10 * self.game]])

    def _play(self, actions, envs):
        reward, event = self.script[len(self.taken) % len(self.script)]
        self.taken.append(int(actions[0]))
        self.clock += 1
        flags = (np.array([name in event]) for name in ("over", "timed out", "life lost"))
        return Played(np.float32([[10 * self.game + self.clock]]), np.array([float(reward)]), *flags)

    def close(self):
        pass
