"""Checks PPO's and DQN's captured updates on a GPU against the CPU, on a made-up game of images."""

import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from streamrl.agents.dqn import DQN
from streamrl.agents.ppo import PPO
from streamrl.engine.batched.device import Graphed
from streamrl.engine.batched.learner import BatchedLearner
from streamrl.envs.actions import Actions
from streamrl.envs.pooled import Played, Pool
from streamrl.errors import BadInput
from streamrl.settings.completion import build, complete
from streamrl.settings.fields import Value

TOLERANCE = 0.02

# Short runs that pass through capture, replay, annealing, target copies and resets. With a small ε, Adam
# would turn the rounding error of a gradient near 0 into a full step.
_SHORT: dict[str, Value] = {"env": "atari/pong", "adam_reset": "rel", "eps": 1e-3, "hidden": 32}
_PPO: dict[str, Value] = {
    **_SHORT,
    "agent": "ppo",
    "steps": 96,
    "num_envs": 4,
    "rollout_steps": 8,
    "epochs": 1,
}
_DQN: dict[str, Value] = {
    **_SHORT,
    "agent": "dqn",
    "steps": 64,
    "learning_starts": 16,
    "target_every": 16,
    "batch_size": 8,
}
CHECKS: dict[str, tuple[type[PPO | DQN], Mapping[str, Value]]] = {
    "PPO with Adam-Rel": (PPO, _PPO),
    "DQN with Adam-MR": (DQN, {**_DQN, "adam_reset": "mr"}),
    "DQN with a Polyak target": (DQN, {**_DQN, "target_update": "polyak", "polyak_rate": 0.3}),
}


class MadeUpPool(Pool):
    """Stacks of noise, in which even actions pay."""

    actions, frame_stack = Actions(6), 4

    def __init__(self, size: int) -> None:
        self._rng = np.random.default_rng(0)
        self._frames = self._rng.integers(256, size=(256, 44, 44), dtype=np.uint8)
        self._shown = self._rng.integers(256, size=size)
        self.protocol = {}
        super().__init__(size)

    def _reset(self, envs: np.ndarray) -> np.ndarray:
        return self._frames[(self._shown[envs, None] + np.arange(4)) % len(self._frames)]

    def _play(self, actions: np.ndarray, envs: np.ndarray) -> Played:
        self._shown[envs] += 1
        over, timed_out = self._rng.random(len(envs)) < 0.02, self._lengths[envs] >= 10
        return Played(self._reset(envs), 1.0 - actions % 2, over, timed_out, np.zeros_like(over))

    def close(self) -> None:
        pass


def made_up_learner(name: str, device: str, scratch: Path) -> BatchedLearner:
    cls, given = CHECKS[name]
    config: Mapping[str, Value] = complete(cls.Settings, {**given, "device": device}, "atari")
    pool = MadeUpPool(int(given.get("num_envs", 1)))
    return cls(build(cls.Settings, config, "atari"), scratch, pool)  # type: ignore[arg-type]


def trained(learner: BatchedLearner) -> list[np.ndarray]:
    """What a whole run does to the weights, and the norms of its updates by position."""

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


def check(device: str = "cuda") -> str:
    """Says what ran on this card, such as `cuda:1`. Raises BadInput if it fails, or differs from the CPU."""
    try:
        with torch.cuda.device(device), tempfile.TemporaryDirectory() as scratch:
            errors, failures = zip(*(_compare(name, Path(scratch)) for name in CHECKS), strict=True)
    except (AssertionError, RuntimeError) as error:
        raise BadInput(f"torch {torch.__version__} can't train on {device}: {str(error).strip()}") from None
    failure = next(filter(None, failures), None)
    means = f"plain launches, as no CUDA graph could be captured ({failure})" if failure else "CUDA graphs"
    return f"PPO and DQN train as on the CPU, to a relative {max(errors):.0e}, through {means}"


def _compare(name: str, scratch: Path) -> tuple[float, str | None]:
    """The error, and why any capture failed."""
    with (
        closing(made_up_learner(name, "cuda", scratch)) as on_gpu,
        closing(made_up_learner(name, "cpu", scratch)) as on_cpu,
    ):
        error = disagreement(trained(on_cpu), trained(on_gpu))
        steps = (on_gpu.update, on_gpu.model.acting)
    if not error < TOLERANCE:
        raise BadInput(f"{name} differs between this GPU and the CPU, by a relative {error:.1e}")
    return error, next((step.failure for step in steps if isinstance(step, Graphed) and step.failure), None)
