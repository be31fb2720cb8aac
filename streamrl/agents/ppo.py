"""PPO (Schulman et al. 2017), as in Algorithm 1 of Ellis et al. Each rollout is one stationary period.

Its defaults are their Tables 2 and 5 on Atari and Craftax, and CleanRL's on MuJoCo.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from streamrl import heartbeat
from streamrl.engine.batched import memory
from streamrl.engine.batched.base_settings import BatchedSettings, uses_adam
from streamrl.engine.batched.device import Array
from streamrl.engine.batched.layers import Constant, Dense, SideBySide
from streamrl.engine.batched.learner import DIAGNOSED_ROWS, BatchedLearner
from streamrl.engine.batched.networks import Observations, orthogonal, torso
from streamrl.engine.batched.normalisers import Normalisers
from streamrl.envs.pooled import Pool
from streamrl.errors import BadInput
from streamrl.settings.fields import setting


@dataclass(frozen=True, kw_only=True)
class PPOSettings(BatchedSettings):
    lr: float = setting(2e-3, "Step size η", above=0, minatar=2e-3, atari=2.5e-4, craftax=3e-4, mujoco=3e-4)
    eps: float = setting(1e-5, "Adam's ε", low=1e-30, when=uses_adam)
    max_grad_norm: float = setting(
        0.5, "Gradients are clipped to this norm; 0 is no clipping", low=0, craftax=1.0
    )
    anneal_lr: bool = setting(True, "Take the step size linearly to 0 at `steps`", craftax=False)
    num_envs: int = setting(8, "Environments played side by side", low=1, high=16_384, craftax=512, mujoco=1)
    rollout_steps: int = setting(
        32,
        "Steps of each environment in a rollout",
        low=1,
        high=65_536,
        minatar=128,
        atari=128,
        craftax=64,
        mujoco=2048,
    )
    epochs: int = setting(4, "Passes over each rollout", low=1, high=1000, mujoco=10)
    minibatches: int = setting(4, "Updates in each pass", low=1, high=4096, mujoco=32)
    gae_lambda: float = setting(0.95, "λ of the advantage estimate", low=0, high=1, craftax=0.9)
    ppo_clip: float = setting(0.2, "How far the policy ratio may move from 1", above=0, atari=0.1)
    clip_value: bool = setting(
        True, "Hold the value within `ppo_clip` of its rollout's too", gym=False, mujoco=True
    )
    normalise_advantages: bool = setting(True, "Standardise the advantages of each minibatch")
    normalise_observations: bool = setting(
        False, "Standardise each element by its running moments", mujoco=True
    )
    normalise_rewards: bool = setting(
        False, "Scale rewards by the spread of the discounted return", mujoco=True
    )
    value_weight: float = setting(0.5, "Weight of the value loss", low=0)
    entropy_weight: float = setting(0.01, "Weight of the entropy bonus", low=0, mujoco=0.0)

    def check(self) -> None:
        rollout = self.num_envs * self.rollout_steps
        if rollout % self.minibatches:
            raise BadInput(
                f"minibatches must divide num_envs x rollout_steps = {rollout}; {self.minibatches} doesn't"
            )
        if self.normalise_advantages and rollout == self.minibatches:
            raise BadInput("normalise_advantages needs two steps or more in a minibatch; lower minibatches")

    def follows_steps(self) -> list[str]:
        return (
            ["anneal_lr takes the step size to 0 at `steps`; give anneal_lr=false"] if self.anneal_lr else []
        )


def advantages(
    r_t: np.ndarray,
    discount_t: np.ndarray,
    ended_t: np.ndarray,
    v_tm1: np.ndarray,
    v_t: np.ndarray,
    lam: float,
) -> np.ndarray:
    """Generalised advantage estimates, along the first axis:  A = δ + γ λ A',  δ = r + γ v(s') - v(s).

    The discount is 0 at a terminal. A time-out keeps it, and so bootstraps. Both cut off A'.
    """
    estimates, carried = r_t + discount_t * v_t - v_tm1, discount_t * lam * ~ended_t
    for t in reversed(range(len(estimates) - 1)):
        estimates[t] += carried[t] * estimates[t + 1]
    return estimates


type Distribution = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def categorical(logits: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of each action, and each policy's entropy, as columns."""
    log_probs = logits.log_softmax(1)
    return log_probs.gather(1, action.long()), -(log_probs.exp() * log_probs).sum(1, keepdim=True)


def gaussian(policy: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """The same for rows of means and then logarithms of standard deviations."""
    mean, log_std = policy.split(action.size(1), dim=1)
    log_scale = (log_std + math.log(2 * math.pi) / 2).sum(1, keepdim=True)
    distance = ((action - mean) / log_std.exp()).square().sum(1, keepdim=True)
    return -distance / 2 - log_scale, log_scale + action.size(1) / 2


def ppo_loss(
    outputs: Tensor, action: Tensor, rollout: Tensor, distribution: Distribution, settings: PPOSettings
) -> tuple[Tensor, ...]:
    """The loss and then its telemetry, as columns."""
    policy, value = outputs.split(outputs.size(1) - 1, dim=1)
    old_log_prob, old_value, target, advantage = rollout.split(1, dim=1)
    log_prob, entropy = distribution(policy, action)
    clip, log_ratio = settings.ppo_clip, log_prob - old_log_prob
    ratio = log_ratio.exp()
    held_ratio = ratio.clamp(1 - clip, 1 + clip)
    surrogate = (ratio * advantage).minimum(held_ratio * advantage)  # Equation 1
    squared_error = (value - target).square()
    if settings.clip_value:
        squared_error = squared_error.maximum(
            (value.clamp(old_value - clip, old_value + clip) - target).square()
        )
    loss = settings.value_weight / 2 * squared_error - surrogate - settings.entropy_weight * entropy
    return loss, (value - target).abs(), value, entropy, ratio - 1 - log_ratio, ratio.ne(held_ratio)


class PPO(BatchedLearner[PPOSettings]):
    """The network's outputs are the policy's, and then the value."""

    Settings = PPOSettings
    continuous = True
    measures = ("td_error", "q_value", "entropy", "policy_kl", "clipped_share")
    sized_by = "num_envs, rollout_steps or hidden"

    @classmethod
    def memory_bytes(cls, settings: PPOSettings) -> int:
        rollout = settings.num_envs * settings.rollout_steps
        stored = rollout * memory.observation_bytes(settings) * (4 if settings.normalise_observations else 1)
        return memory.memory_bytes(settings, stored, rollout // settings.minibatches, settings.num_envs)

    def __init__(self, settings: PPOSettings, scratch: Path, pool: Pool | None = None) -> None:
        super().__init__(settings, scratch, settings.num_envs, pool)

    def _build(self) -> None:
        settings, (size, continuous) = self.settings, self.pool.actions
        self._distribution = gaussian if continuous else categorical
        self._policy_outputs, self._action_size = (2 * size, size) if continuous else (size, 1)
        self.normalisers = Normalisers(
            self.pool.obs, settings.normalise_observations, settings.normalise_rewards, settings.gamma
        )
        self._build_model(self._policy_outputs + 1, settings.epochs * settings.minibatches)
        obs = self.normalisers.observations(self.pool.obs)
        self._obs = self.model.zeros((settings.rollout_steps * len(obs), *obs.shape[1:]), obs.dtype)
        self.update = self.model.on_device(self._descend)

    def _default_network(self, observations: Observations) -> nn.Module:
        """On images the actor and the critic share a torso. On vectors each has its own."""
        hidden, (size, continuous) = self.settings.hidden, self.pool.actions
        actor: nn.Module = orthogonal(Dense(hidden, size), 0.01)
        critic = orthogonal(Dense(hidden, 1), 1.0)
        if continuous:
            actor = SideBySide([actor, Constant(size)])

        def features() -> nn.Module:
            return orthogonal(nn.Sequential(*torso(observations, self.settings)), math.sqrt(2))

        if observations.are_images:
            return nn.Sequential(features(), SideBySide([actor, critic]))
        return SideBySide([nn.Sequential(features(), actor), nn.Sequential(features(), critic)])

    def _named_networks(self) -> dict[str, nn.Module]:
        if self.settings.network != "default":
            return {"actor_critic": self.network}
        first, second = self.network.children()
        if isinstance(self.network, nn.Sequential):
            first, second = (nn.Sequential(first, head) for head in second.children())
        return {"actor": first, "critic": second}

    def _train(self) -> list[tuple]:
        settings = self.settings
        if settings.anneal_lr:
            self.model.descent.anneal(max(0.0, 1 - self.step / settings.steps))
        with np.errstate(over="ignore", invalid="ignore"):  # the meter reports a divergence
            rollout, games = self._roll_out()
            self.model.descent.objective_changed()
            self.meter.new_period()
            for _ in range(settings.epochs):
                order = self.rng.permutation(len(rollout)).reshape(settings.minibatches, -1)
                minibatches = rollout[order]
                if settings.normalise_advantages:
                    advantage = minibatches[:, :, -1]
                    advantage -= advantage.mean(1, keepdims=True)
                    advantage /= advantage.std(1, ddof=1, keepdims=True) + 1e-8
                for rows, minibatch in zip(order, minibatches, strict=True):
                    heartbeat.beat()
                    self.meter.add(self.update(rows, minibatch)[0], self.step)
        self.meter.collect()
        return games

    def _roll_out(self) -> tuple[np.ndarray, list[tuple]]:
        """A row for each step, of its action and then what `ppo_loss` takes; and the games that ended."""
        steps, envs = self.settings.rollout_steps, self.settings.num_envs
        pool, scaled = self.pool, self.normalisers.observations
        outputs = np.empty((steps, envs, self._policy_outputs + 1), np.float32)
        action = np.empty((steps, envs, self._action_size), np.float32)
        reward, timed_out_value = np.zeros((2, steps, envs), np.float32)
        terminated, truncated = np.zeros((2, steps, envs), bool)
        games = []
        for t in range(steps):
            heartbeat.beat()
            obs, outputs[t] = self.model.act(scaled(pool.obs, learn=True))
            self._obs[t * envs : (t + 1) * envs] = obs  # type: ignore[assignment]
            chosen = self._actions(outputs[t], self.rng, evaluating=False)
            outcome = pool.step(chosen)
            action[t], terminated[t], truncated[t] = (
                chosen.reshape(envs, -1),
                outcome.terminated,
                outcome.truncated,
            )
            reward[t] = self.normalisers.rewards(outcome.reward, outcome.terminated | outcome.truncated)
            if len(outcome.truncated_obs):
                timed_out_value[t, outcome.truncated] = self.model.outputs(scaled(outcome.truncated_obs))[
                    :, -1
                ]
            games += [(self.step + env + 1, *game) for env, *game in outcome.games]
            self.step += envs

        value = outputs[:, :, -1]
        following = np.vstack([value[1:], self.model.outputs(scaled(pool.obs))[:, -1]])
        next_value = np.where(truncated, timed_out_value, following)
        discount = np.float32(self.settings.gamma) * ~terminated
        advantage = advantages(
            reward, discount, terminated | truncated, value, next_value, self.settings.gae_lambda
        )
        policy, taken = (torch.from_numpy(part).flatten(0, 1) for part in (outputs[:, :, :-1], action))
        log_prob = self._distribution(policy, taken)[0]
        columns = (taken, log_prob, value.ravel(), (value + advantage).ravel(), advantage.ravel())
        return np.column_stack([np.asarray(column) for column in columns]), games

    def _actions(self, outputs: np.ndarray, rng: np.random.Generator, evaluating: bool) -> np.ndarray:
        size, continuous = self.pool.actions
        if not continuous:
            return (outputs[:, :-1] + rng.gumbel(size=(len(outputs), size))).argmax(1)
        noise = rng.standard_normal((len(outputs), size), np.float32)
        drawn = outputs[:, :size] + np.exp(outputs[:, size:-1]) * noise
        return np.where(
            np.isfinite(drawn), drawn, 0
        )  # so that a diverged run ends as one, and not in its game

    def _descend(self, rows: Array, minibatch: Array) -> tuple[Array]:
        loss = partial(ppo_loss, distribution=self._distribution, settings=self.settings)
        return (self.model.step(loss, self._obs[rows], minibatch[:, :-4], minibatch[:, -4:]),)

    def _recent_observations(self) -> Array:
        return self._obs[np.random.default_rng(self.step).permutation(len(self._obs))[:DIAGNOSED_ROWS]]
