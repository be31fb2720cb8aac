"""A learner whose every number follows from its step, so that tests can work results out by hand."""

import torch

from streamrl.spaces import resolve
from streamrl.trial.loop import Trial

EPISODE_STEPS = 7


class Scripted:
    """An episode ends every 7 steps and scores its number. `weight` is the sum of the steps so far."""

    episode_columns = ("step", "return", "length")
    stride = 1  # steps that can't be split, like PPO's rollout
    diverge_at = raise_at = None
    exact = True

    def __init__(self, config, scratch):
        self.protocol = {"library": "scripted"}
        self.step = self.weight = self.window = 0
        self.diverged = False
        self.scratch = scratch
        scratch.mkdir(exist_ok=True)

    def advance(self, until):
        rows = []
        while (self.step < until or self.step % self.stride) and not self.diverged:
            self.step += 1
            if self.step == self.raise_at:
                raise RuntimeError("the environment broke")
            self.weight += self.step
            self.window += 1
            self.diverged = self.step == self.diverge_at
            if self.step % EPISODE_STEPS == 0:
                rows.append((self.step, self.step / EPISODE_STEPS, EPISODE_STEPS))
        return rows

    def evaluate(self, episodes, on_frame=None):
        return [float(self.step + episode) for episode in range(episodes)]

    def unfinished(self):
        return [(0.5, self.step % EPISODE_STEPS)]

    def telemetry(self):
        window, self.window = self.window, 0
        return {"window": float(window)}

    def profile(self):
        return [(0, 1, 1.0, 2.0, 3.0)]

    def state(self):
        return {"step": self.step, "weight": torch.tensor(self.weight), "window": self.window}

    def restore(self, state):
        self.step, self.weight, self.window = state["step"], int(state["weight"]), state["window"]
        return self.exact

    def final(self):
        return {"network": {"weight": torch.tensor(self.weight)}, "normalisers": {}}

    def start_from(self, final):
        self.weight = int(final["network"]["weight"])

    def close(self):
        pass


def spec_of(**settings):
    return resolve({"agent": "stream_q", "env": "minatar/breakout", "steps": 100, "log_every": 10} | settings)


def advance_to(trial, step):
    while not trial.finished and trial.step < step:
        trial.advance()


def run(folder, spec, until=float("inf")):
    with Trial(folder, spec) as trial:
        advance_to(trial, until)
    return folder.trial(spec.id)
