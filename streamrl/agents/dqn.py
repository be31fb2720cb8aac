"""DQN (Mnih et al. 2015). Each `target_every` steps are one stationary period."""

import copy
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamrl.engine.batched.device import copied
from streamrl.engine.batched.learner import BatchedLearner, PoolMaker
from streamrl.engine.batched.networks import q_network
from streamrl.engine.batched.replay import Replay
from streamrl.engine.batched.settings import DQNSettings
from streamrl.settings.base import explore_rate


def dqn_loss(
    q_tm1: Tensor, a_tm1: Tensor, r_t: Tensor, discount_t: Tensor, q_t: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean of δ²,  δ = r + γ max q⁻(s', ·) - q(s, a),  and its telemetry. `q_t` is the target's."""
    q = q_tm1.gather(1, a_tm1[:, None])[:, 0]
    delta = r_t + discount_t * q_t.amax(1) - q
    return delta.square().mean(), torch.stack([delta.abs(), q]).detach().mean(1)


class DQN(BatchedLearner):
    settings: DQNSettings
    Settings = DQNSettings
    default_network = staticmethod(q_network)
    extra_outputs = 0
    measures = ("td_error", "q_value")

    def __init__(self, settings: DQNSettings, scratch: Path, make_pool: PoolMaker | None = None) -> None:
        super().__init__(settings, make_pool, 1, math.ceil(settings.target_every / settings.train_every))
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        capacity = min(settings.buffer_size, settings.steps)
        self.replay = Replay(capacity, self.pool.obs[0], self.pool.frame_stack, scratch)
        self._act, self._update = self._on_device(self._greedy), self._on_device(self._descend)

    def telemetry(self) -> dict[str, float]:
        return super().telemetry() | {
            "step_size": self.settings.lr,
            "explore_rate": explore_rate(self.settings, self.step),
        }

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "target": copied(dict(self.target.state_dict())),
            "replay": self.replay.save(),
        }

    def restore(self, state: dict[str, Any]) -> bool:
        exact = super().restore(state)
        self.target.load_state_dict(state["target"])
        self.replay.restore(state["replay"])
        if not exact:
            self.replay.start(self.pool.obs[0])
        return exact

    def _train(self) -> list[tuple]:
        settings = self.settings
        games = self._play()
        if self.step > settings.learning_starts and self.step % settings.train_every == 0:
            (measures,) = self._update(*self.replay.sample(settings.batch_size, self.rng))
            self.meter.add(measures, self.step)
        if self.step % settings.target_every == 0:
            if settings.target_update == "hard":
                self._blend_target(1.0)
            self.descent.objective_changed()
            self.meter.new_period()
        return games

    def _play(self) -> list[tuple]:
        if self.rng.random() < explore_rate(self.settings, self.step):
            action = int(self.rng.integers(self.pool.num_actions))
        else:
            action = int(self._act(self.pool.obs)[0])
        outcome = self.pool.step(np.array([action]))
        self.step += 1
        terminated, truncated = outcome.terminated[0], outcome.truncated[0]
        reached = outcome.truncated_obs[0] if truncated else self.pool.obs[0]
        self.replay.add(action, outcome.reward[0], None if terminated else reached)
        if terminated or truncated:
            self.replay.start(self.pool.obs[0])
        return [(self.step, *game) for _, *game in outcome.games]

    @torch.no_grad()
    def _greedy(self, obs: Tensor) -> tuple[Tensor]:
        return (self.network(obs).argmax(),)

    def _descend(self, frames: Tensor, action: Tensor, reward: Tensor, terminated: Tensor) -> tuple[Tensor]:
        settings, shape = self.settings, (-1, *self.pool.obs.shape[1:])
        obs, next_obs = frames[:, :-1].reshape(shape), frames[:, 1:].reshape(shape)
        with torch.no_grad():
            next_q = self.target(next_obs)
        discount = settings.gamma * ~terminated
        loss, measures = dqn_loss(self._training_outputs(obs), action, reward, discount, next_q)
        sizes = self.descent.step(loss)
        if settings.target_update == "polyak":
            # The network stands still until the next update, so the blends of the steps between are one.
            blends = settings.train_every if settings.polyak_per == "step" else 1
            self._blend_target(1 - (1 - settings.polyak_rate) ** blends)
        return (torch.cat([sizes, measures]),)

    @torch.no_grad()
    def _blend_target(self, share: float) -> None:
        torch._foreach_lerp_(list(self.target.parameters()), list(self.network.parameters()), share)
        for target, source in zip(self.target.buffers(), self.network.buffers(), strict=True):
            target.copy_(source)

    def _evaluation_action(self, outputs: np.ndarray, rng: np.random.Generator) -> int:
        explores = rng.random() < self.settings.eval_explore
        return int(rng.integers(len(outputs)) if explores else outputs.argmax())
