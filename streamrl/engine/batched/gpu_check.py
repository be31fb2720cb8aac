"""Checks the GPU against the CPU, and times it: `python -m streamrl.engine.batched.gpu_check`.

It needs neither Ray nor envpool. Both devices train on the same made-up game of Atari's size.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from streamrl.agents.dqn import DQN
from streamrl.agents.ppo import PPO
from streamrl.engine.batched.device import choose_device
from streamrl.engine.batched.learner import BatchedLearner
from streamrl.envs.pooled import Played, Pool
from streamrl.errors import BadInput
from streamrl.spaces import resolve, typed

TOLERANCE = 0.02
_TIMED_SECONDS = 10

# Short runs that pass through capture, replay, annealing, target copies and resets. With a small ε, Adam
# would turn the rounding error of a gradient near 0 into a full step.
_SHORT = {"adam_reset": "rel", "eps": 1e-3, "max_episode_steps": 11}
_SHORT_DQN = _SHORT | {
    "agent": "dqn",
    "steps": 64,
    "learning_starts": 16,
    "target_every": 16,
    "batch_size": 8,
}
CHECKS: dict[str, dict[str, Any]] = {
    "PPO, Adam-Rel": _SHORT | {"agent": "ppo", "steps": 96, "num_envs": 4, "rollout_steps": 8, "epochs": 1},
    "DQN, Adam-MR": _SHORT_DQN | {"adam_reset": "mr"},
    "DQN, Polyak": _SHORT_DQN | {"target_update": "polyak", "polyak_rate": 0.3},
}
_TIMED: dict[str, dict[str, Any]] = {
    "PPO": {"agent": "ppo"},
    "DQN": {"agent": "dqn", "learning_starts": 0, "explore_steps": 0, "buffer_size": 10_000},
}


class MadeUpPool(Pool):
    """Stacks of noise, in which even actions pay."""

    num_actions, frame_stack = 6, 4

    def __init__(self, seeds: list[int], max_episode_steps: int) -> None:
        self._rng = np.random.default_rng(seeds)
        self._frames = self._rng.integers(256, size=(256, 84, 84), dtype=np.uint8)
        self._shown = self._rng.integers(256, size=len(seeds))
        self._max_episode_steps, self.protocol = max_episode_steps, {}
        super().__init__(len(seeds))

    def _reset(self, envs: np.ndarray) -> np.ndarray:
        return self._frames[(self._shown[envs, None] + np.arange(4)) % len(self._frames)]

    def _play(self, actions: np.ndarray, envs: np.ndarray) -> Played:
        self._shown[envs] += 1
        over, timed_out = (
            self._rng.random(len(envs)) < 0.02,
            self._lengths[envs] + 1 >= self._max_episode_steps,
        )
        return Played(self._reset(envs), 1.0 - actions % 2, over, timed_out, np.zeros_like(over))

    def close(self) -> None:
        pass


def made_up_learner(given: dict[str, Any], device: str, scratch: Path) -> BatchedLearner:
    settings = typed(resolve({**given, "env": "atari/pong", "device": device}).config)

    def make_pool(seeds: list[int]) -> Pool:
        return MadeUpPool(seeds, settings.max_episode_steps)

    return DQN(settings, scratch, make_pool) if settings.agent == "dqn" else PPO(settings, scratch, make_pool)


def trained(learner: BatchedLearner) -> list[np.ndarray]:
    """What a whole run does to the weights, and each column of its profile."""

    def weights() -> np.ndarray:
        return torch.cat([tensor.flatten() for tensor in learner.final()["network"].values()]).numpy()

    before = weights()
    learner.advance(learner.settings.steps)
    return [weights() - before, *np.array(learner.profile()).reshape(-1, 5).T[2:]]


def disagreement(expected: list[np.ndarray], found: list[np.ndarray]) -> float:
    """The largest relative error, which is NaN or infinite if a run diverged."""
    errors = [
        np.linalg.norm(b - a) / np.linalg.norm(a) if a.shape == b.shape else np.inf
        for a, b in zip(expected, found, strict=True)
    ]
    return float(np.array(errors).max())


def steps_per_second(learner: BatchedLearner, seconds: float) -> float:
    learner.advance(64)  # past the capture
    first, start = learner.step, time.perf_counter()
    while time.perf_counter() - start < seconds and not learner.diverged:
        learner.advance(learner.step + 256)  # it waits for the GPU before it returns
    return (learner.step - first) / (time.perf_counter() - start)


def main() -> int:
    try:
        device = choose_device("cuda")
    except BadInput as refusal:
        print(refusal, file=sys.stderr)
        return 2
    print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}")
    agree = True
    with tempfile.TemporaryDirectory() as scratch:
        for name, given in CHECKS.items():
            cpu, gpu = (trained(made_up_learner(given, where, Path(scratch))) for where in ("cpu", "cuda"))
            error = disagreement(cpu, gpu)
            agree &= error < TOLERANCE
            print(f"{name}: {'agrees' if error < TOLERANCE else 'DIFFERS'}, relative error {error:.1e}")
        for name, given in _TIMED.items():
            speed = steps_per_second(made_up_learner(given, "cuda", Path(scratch)), _TIMED_SECONDS)
            print(f"{name}: {speed:,.0f} steps/s, without the emulator")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
