import io
import math
from contextlib import closing

import numpy as np
import torch

from streamrl.envs.stream import Stream
from streamrl.envs.task import Task


class Player(closing):
    """A stream with its buffer, and actions that follow the step's number alone."""

    def __init__(self, task, seed=0, stream=None, **options):
        self.stream = stream or Stream(Task(task) if isinstance(task, str) else task, seed, **options)
        self.obs = np.zeros(math.prod(self.stream.shape), np.float32)
        super().__init__(self.stream)

    def __enter__(self):
        return self

    def begin(self):
        self.stream.begin(self.obs)
        return self

    def play(self, start, stop):
        """Each step's observation, reward and endings, and the score so far."""
        steps = []
        for t in range(start, stop):
            action = self.stream.game.random_action(np.random.default_rng(t))
            result = self.stream.step(action, self.obs, self.obs)
            steps.append((self.obs.tobytes(), *result, self.stream.score))
            if self.stream.over:
                self.begin()
        return steps

    def scores(self, episodes, action=1):
        scores = []
        for _ in range(episodes):
            self.begin()
            while not self.stream.over:
                self.stream.step(action, self.obs, self.obs)
            scores.append(self.stream.score)
        return scores

    def evaluation(self, seed=9):
        return Player(None, stream=self.stream.for_evaluation(seed))


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def resumed(task, stop, end, **options):
    """Whether a resume at `stop` says that it is exact, and whether the steps up to `end` are the same."""
    with Player(task, **options).begin() as whole:
        expected = whole.play(0, end)[stop:]
    with Player(task, **options).begin() as first:
        first.play(0, stop)
        state, foreseen = through_a_file(first.stream.state()), first.stream.exact
    with Player(task, **options) as second:
        second.obs[:] = first.obs
        if not (exact := second.stream.restore(state, stop)):
            second.begin()
        assert foreseen or not exact
        return exact, second.play(stop, end) == expected
