"""DQN (Mnih et al. 2015). Each `target_every` steps are one stationary period.

Its Atari defaults are Table 4 of Ellis et al., "Adam on Local Time".
"""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from torch import Tensor, nn

from streamrl import heartbeat
from streamrl.engine.batched import memory
from streamrl.engine.batched.base_settings import BatchedSettings
from streamrl.engine.batched.device import Array
from streamrl.engine.batched.layers import Dense
from streamrl.engine.batched.learner import DIAGNOSED_ROWS, BatchedLearner
from streamrl.engine.batched.networks import Observations, torso
from streamrl.engine.batched.normalisers import Normalisers
from streamrl.engine.batched.replay import Replay
from streamrl.engine.batched.state import State
from streamrl.envs.families import family_of
from streamrl.envs.pooled import Pool
from streamrl.errors import BadInput
from streamrl.settings.base import explore_rate
from streamrl.settings.fields import Config, setting


def _polyak(config: Config) -> bool:
    return config["target_update"] == "polyak"


@dataclass(frozen=True, kw_only=True)
class DQNSettings(BatchedSettings):
    families: ClassVar[tuple[str, ...]] = ("minatar", "atari", "gym")

    lr: float = setting(1e-3, "Step size η", above=0, minatar=2.5e-4, atari=1e-4)
    buffer_size: int = setting(100_000, "Transitions in replay", low=1, high=10**8, atari=1_000_000)
    batch_size: int = setting(32, "Transitions in each update", low=1, high=65_536, gym=128)
    learning_starts: int = setting(
        1000,
        "Steps before the first update; by default, half the run at most",
        low=0,
        share=True,
        cap=0.5,
        minatar=5000,
        atari=80_000,
    )
    train_every: int = setting(4, "Steps between updates", low=1)
    target_every: int = setting(
        1000, "Steps between Adam's resets, and between copies to a hard target", low=1, high=10**6, gym=200
    )
    target_update: Literal["hard", "polyak"] = setting("hard", "Copy to the target network, or blend into it")
    polyak_rate: float = setting(0.02, "Share τ that each blend takes in", above=0, high=1, when=_polyak)
    polyak_per: Literal["update", "step"] = setting(
        "update", "Blend after each update, or after each environment step", when=_polyak
    )
    explore_start: float = setting(1.0, "Chance of a random action at first", low=0, high=1)
    explore_end: float = setting(0.01, "Chance of a random action after `explore_steps`", low=0, high=1)
    explore_steps: int = setting("10%", "Steps over which exploration decays", low=0, share=True)
    eval_explore: float = setting(
        0.01, "Chance of a random action in evaluation", low=0, high=1, when=lambda c: c["eval_every"] != 0
    )


def dqn_loss(
    q_tm1: Tensor, a_tm1: Tensor, r_t: Tensor, terminal_t: Tensor, q_t: Tensor, gamma: float
) -> tuple[Tensor, ...]:
    """δ²,  δ = r + γ max q⁻(s', ·) - q(s, a),  and then its telemetry, as columns. `q_t` is the target's."""
    q = q_tm1.gather(1, a_tm1.long())
    delta = r_t + gamma * (1 - terminal_t) * q_t.amax(1, keepdim=True) - q
    return delta.square(), delta.abs(), q


class DQN(BatchedLearner[DQNSettings]):
    Settings = DQNSettings
    continuous = False
    measures = ("td_error", "q_value")
    sized_by = "buffer_size, batch_size or hidden"

    @classmethod
    def memory_bytes(cls, settings: DQNSettings) -> int:
        return memory.memory_bytes(settings, cls.scratch_bytes(settings), settings.batch_size, envs=1)

    @classmethod
    def scratch_bytes(cls, settings: DQNSettings) -> int:
        frame = memory.observation_bytes(settings) // family_of(settings.env).frame_stack
        return min(settings.buffer_size, settings.steps) * (frame * 17 // 16 + 56)

    def __init__(self, settings: DQNSettings, scratch: Path, pool: Pool | None = None) -> None:
        super().__init__(settings, scratch, 1, pool)

    def _build(self) -> None:
        settings, pool = self.settings, self.pool
        if pool.actions.continuous:
            from streamrl.agents.table import continuous_agents  # which imports this file

            raise BadInput(
                f"dqn needs discrete actions, and {settings.env} has continuous ones."
                f" These agents take them: {', '.join(continuous_agents())}"
            )
        self.normalisers = Normalisers(pool.obs, observations=False, rewards=False, gamma=settings.gamma)
        self._build_model(
            pool.actions.size, math.ceil(settings.target_every / settings.train_every), target=True
        )
        self.replay = Replay(
            min(settings.buffer_size, settings.steps), pool.obs[0], pool.frame_stack, self._scratch
        )
        self.update = self.model.on_device(self._descend)

    def _default_network(self, observations: Observations) -> nn.Module:
        hidden = torso(observations, self.settings)
        return nn.Sequential(*hidden, Dense(self.settings.hidden, self.pool.actions.size))

    def _named_networks(self) -> dict[str, nn.Module]:
        return {"q": self.network}

    def _train(self) -> list[tuple]:
        settings = self.settings
        games = self._play()
        if self.step > settings.learning_starts and self.step % settings.train_every == 0:
            (measures,) = self.update(*self.replay.sample(settings.batch_size, self.rng))
            self.meter.add(measures, self.step)
        if self.step % settings.target_every == 0:
            if settings.target_update == "hard":
                self.model.blend_target(1.0)
            self.model.descent.objective_changed()
            self.meter.new_period()
        return games

    def _play(self) -> list[tuple]:
        heartbeat.beat()
        action = self._random_action(self.rng, explore_rate(self.settings, self.step))
        if action is None:
            action = int(self.model.act(self.pool.obs)[1].argmax())
        outcome = self.pool.step(np.array([action]))
        self.step += 1
        terminated, truncated = outcome.terminated[0], outcome.truncated[0]
        reached = outcome.truncated_obs[0] if truncated else self.pool.obs[0]
        self.replay.add(action, outcome.reward[0], None if terminated else reached)
        if terminated or truncated:
            self.replay.start(self.pool.obs[0])
        return [(self.step, *game) for _, *game in outcome.games]

    def _random_action(self, rng: np.random.Generator, chance: float) -> int | None:
        return int(rng.integers(self.pool.actions.size)) if rng.random() < chance else None

    def _actions(self, outputs: np.ndarray, rng: np.random.Generator, evaluating: bool) -> np.ndarray:
        chance = self.settings.eval_explore if evaluating else explore_rate(self.settings, self.step)
        action = self._random_action(rng, chance)
        return outputs.argmax(1) if action is None else np.array([action])

    def _descend(self, frames: Array, *transition: Array) -> tuple[Array]:
        settings, shape = self.settings, (-1, *self.pool.obs.shape[1:])
        obs, next_obs = frames[:, :-1].reshape(shape), frames[:, 1:].reshape(shape)
        next_q = self.model.target_outputs(next_obs)
        measures = self.model.step(partial(dqn_loss, gamma=settings.gamma), obs, *transition, next_q)
        if settings.target_update == "polyak":
            # The network stands still until the next update, so the blends of the steps between are one.
            blends = settings.train_every if settings.polyak_per == "step" else 1
            self.model.blend_target(1 - (1 - settings.polyak_rate) ** blends)
        return (measures,)

    def _recent_observations(self) -> Array:
        if not len(self.replay):
            return self.pool.obs.copy()
        frames = self.replay.sample(DIAGNOSED_ROWS, np.random.default_rng(self.step))[0]
        return frames[:, :-1].reshape(-1, *self.pool.obs.shape[1:])

    def telemetry(self) -> dict[str, float]:
        return super().telemetry() | {"explore_rate": explore_rate(self.settings, self.step)}

    def state(self) -> State:
        state = super().state()
        state["replay"] = self.replay.save()
        return state

    def restore(self, state: State) -> bool:
        exact = super().restore(state)
        self.replay.restore(state["replay"])
        if self._restarts > state["restarts"]:
            self.replay.start(self.pool.obs[0])
        return exact
