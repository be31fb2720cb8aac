"""PPO (Schulman et al. 2017), as in Algorithm 1 of Ellis et al. Each rollout is one stationary period."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from streamrl.engine.batched.learner import BatchedLearner, PoolMaker
from streamrl.engine.batched.networks import actor_critic
from streamrl.engine.batched.settings import PPOSettings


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
    estimates = r_t + discount_t * v_t - v_tm1
    for t in reversed(range(len(estimates) - 1)):
        estimates[t] += discount_t[t] * lam * ~ended_t[t] * estimates[t + 1]
    return estimates


def ppo_loss(outputs: Tensor, rollout: Tensor, settings: PPOSettings) -> tuple[Tensor, Tensor]:
    """The loss and its telemetry. `rollout` has rows of (action, its log-probability, value, advantage)."""
    action, old_log_prob, old_value, advantage = rollout.unbind(1)
    log_probs, value = outputs[:, :-1].log_softmax(1), outputs[:, -1]
    clip, target = settings.ppo_clip, old_value + advantage
    if settings.normalise_advantages:
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)

    log_ratio = log_probs.gather(1, action.long()[:, None])[:, 0] - old_log_prob
    ratio = log_ratio.exp()
    surrogate = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)  # Equation 1
    squared_error = (value - target).square()
    if settings.clip_value:
        held = old_value + (value - old_value).clamp(-clip, clip)
        squared_error = torch.maximum(squared_error, (held - target).square())
    entropy = -(log_probs.exp() * log_probs).sum(1)
    loss = -surrogate + settings.value_weight / 2 * squared_error - settings.entropy_weight * entropy

    with torch.no_grad():
        kl, clipped = ratio - 1 - log_ratio, ((ratio - 1).abs() > clip).float()
        measures = torch.stack([(target - value).abs(), value, entropy, kl, clipped]).mean(1)
    return loss.mean(), measures


class PPO(BatchedLearner):
    settings: PPOSettings
    Settings = PPOSettings
    default_network = staticmethod(actor_critic)
    extra_outputs = 1
    measures = ("td_error", "q_value", "entropy", "policy_kl", "clipped_share")

    def __init__(self, settings: PPOSettings, scratch: Path, make_pool: PoolMaker | None = None) -> None:
        super().__init__(settings, make_pool, settings.num_envs, settings.epochs * settings.minibatches)
        obs = torch.from_numpy(self.pool.obs)
        self._obs = obs.new_empty((settings.rollout_steps, *obs.shape), device=self.device)
        self._minibatch = torch.empty_like(self._obs.flatten(0, 1).chunk(settings.minibatches)[0])
        self._act, self._update = self._on_device(self._sample_actions), self._on_device(self._descend)

    def telemetry(self) -> dict[str, float]:
        return super().telemetry() | {"step_size": self.settings.lr * self._step_size_share()}

    def _train(self) -> list[tuple]:
        self.descent.scale_step_size(self._step_size_share())
        rollout, games = self._roll_out()
        self.descent.objective_changed()
        self.meter.new_period()
        for _ in range(self.settings.epochs):
            for rows in self.rng.permutation(len(rollout)).reshape(self.settings.minibatches, -1):
                (measures,) = self._update(rows, rollout[rows])
                self.meter.add(measures, self.step)
        return games

    def _step_size_share(self) -> float:
        return max(0.0, 1 - self.step / self.settings.steps) if self.settings.anneal_lr else 1.0

    def _roll_out(self) -> tuple[np.ndarray, list[tuple]]:
        steps, envs = self.settings.rollout_steps, self.settings.num_envs
        rollout = np.empty((steps, envs, 4), np.float32)
        reward, timed_out_value = np.zeros((2, steps, envs), np.float32)
        terminated, truncated = np.zeros((2, steps, envs), bool)
        games = []
        for t in range(steps):
            noise = self.rng.gumbel(size=(envs, self.pool.num_actions)).astype(np.float32)
            obs, choices = self._act(self.pool.obs, noise)
            self._obs[t] = obs
            rollout[t, :, :3] = choices.cpu().numpy()
            outcome = self.pool.step(rollout[t, :, 0].astype(np.int32))
            reward[t], terminated[t], truncated[t] = outcome.reward, outcome.terminated, outcome.truncated
            if len(outcome.truncated_obs):
                timed_out_value[t, outcome.truncated] = self._outputs(outcome.truncated_obs)[:, -1]
            games += [(self.step + env + 1, *game) for env, *game in outcome.games]
            self.step += envs

        value = rollout[:, :, 2]
        following = np.vstack([value[1:], self._outputs(self.pool.obs)[:, -1]])
        next_value = np.where(truncated, timed_out_value, following)
        discount = np.float32(self.settings.gamma) * ~terminated
        with np.errstate(over="ignore", invalid="ignore"):  # the meter reports a divergence
            rollout[:, :, 3] = advantages(
                reward, discount, terminated | truncated, value, next_value, self.settings.gae_lambda
            )
        return rollout.reshape(-1, 4), games

    @torch.no_grad()
    def _sample_actions(self, obs: Tensor, gumbel_noise: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(obs)
        log_probs = outputs[:, :-1].log_softmax(1)
        action = (log_probs + gumbel_noise).argmax(1, keepdim=True)
        return obs, torch.cat([action.float(), log_probs.gather(1, action), outputs[:, -1:]], dim=1)

    def _descend(self, rows: Tensor, rollout: Tensor) -> tuple[Tensor]:
        obs = torch.index_select(self._obs.flatten(0, 1), 0, rows, out=self._minibatch)
        loss, measures = ppo_loss(self._training_outputs(obs), rollout, self.settings)
        return (torch.cat([self.descent.step(loss), measures]),)

    def _evaluation_action(self, outputs: np.ndarray, rng: np.random.Generator) -> int:
        return int(np.argmax(outputs[:-1] + rng.gumbel(size=len(outputs) - 1)))
