"""The streaming agents again, slowly: float64, torch's autograd, losses and Adam, and none of our kernels."""

import copy

import numpy as np
import torch
from torch.nn import functional


class Float64Agent:
    def __init__(self, agent, num_actions):
        self.s, self.num_actions = agent.settings, num_actions
        self.network = copy.deepcopy(agent.network).double()
        self.weights = [w for w in self.network.parameters() if w.requires_grad]
        self.z = [torch.zeros_like(w) for w in self.weights]
        self.v = [torch.zeros_like(w) for w in self.weights]
        self.steps, self.clipped_mass = 0, 0.0
        if hasattr(self.s, "beta0"):
            self.adam = torch.optim.Adam(self.weights, self.s.lr, (self.s.beta0, self.s.beta2), self.s.eps)
        if self.s.agent == "stream_c51":
            self.atoms = torch.linspace(self.s.v_min, self.s.v_max, self.s.atoms, dtype=torch.float64)

    def outputs(self, obs):
        return self.network(torch.tensor(obs, dtype=torch.float64)[None]).view(self.num_actions, -1)

    def q(self, obs):
        outputs = self.outputs(obs)
        return outputs.softmax(1) @ self.atoms if self.s.agent == "stream_c51" else outputs.mean(1)

    def learn(self, obs, action, reward, next_obs, terminated, truncated=False):
        gamma = 0.0 if terminated else self.s.gamma
        q = self.q(obs)
        with torch.no_grad():
            best = self.q(next_obs).argmax()
            target = reward + gamma * self.q(next_obs)[best]
            next_outputs = self.outputs(next_obs)[best]
        delta = (target - q[action]).item()
        self.network.zero_grad()
        self.steps += 1
        if hasattr(self, "adam"):
            self.loss(self.outputs(obs)[action], next_outputs, reward, gamma).backward()
            self.adam_step()
        else:
            q[action].backward()
            self.trace_step(delta)
            if terminated or truncated or (self.s.trace_reset != "episode" and action != q.argmax()):
                for state in self.z + (self.v if self.s.trace_reset == "watkins_and_variance" else []):
                    state.zero_()
        return delta

    def loss(self, own, best, reward, gamma):
        s = self.s
        if s.agent == "stream_dqn":
            loss = functional.mse_loss if s.loss == "mse" else functional.smooth_l1_loss
            return loss(own, reward + gamma * best)
        if s.agent == "stream_c51":
            moved = reward + gamma * self.atoms
            self.clipped_mass = best.softmax(0)[(moved < s.v_min) | (moved > s.v_max)].sum().item()
            distance = (moved.clamp(s.v_min, s.v_max)[None] - self.atoms[:, None]).abs()
            target = (1 - distance / (self.atoms[1] - self.atoms[0])).clamp(0, 1) @ best.softmax(0)
            return -(target * own.log_softmax(0)).sum()
        u = (reward + gamma * best)[None] - own[:, None]
        tau = (torch.arange(len(own), dtype=torch.float64)[:, None] + 0.5) / len(own)
        huber = functional.huber_loss(u, torch.zeros_like(u), reduction="none", delta=s.huber)
        return ((tau - (u < 0).double()).abs() * huber).mean(1).sum()

    def adam_step(self):
        self.adam.step()
        if self.s.adam_reset != "none" and self.steps % self.s.adam_reset_every == 0:
            for state in self.adam.state.values():
                for name in ["step", "exp_avg", "exp_avg_sq"][: 3 if self.s.adam_reset == "mr" else 1]:
                    state[name].zero_()

    @torch.no_grad()
    def trace_step(self, delta):
        s = self.s
        for w, z, v in zip(self.weights, self.z, self.v, strict=True):
            z.mul_(s.gamma * s.lam).add_(w.grad)
            v.lerp_(w.grad**2, 1 - s.gamma * s.lam)
        self.trace_norm = np.sqrt(sum((z**2).sum().item() for z in self.z))
        self.step_size = s.lr
        if s.agent == "stream_q":
            bound = s.lr * s.kappa * max(abs(delta), 1) * sum(z.abs().sum().item() for z in self.z)
            self.step_size = s.lr / bound if bound > 1 else s.lr
        for w, z, v in zip(self.weights, self.z, self.v, strict=True):
            if s.agent == "adaptive_q":
                w += s.lr * np.clip(delta, -1, 1) * z / (v.sqrt() + s.eps)
            else:
                w += self.step_size * delta * z


def flat(network):
    return torch.cat([w.detach().double().flatten() for w in network.parameters()]).numpy()


def transitions(agent, shape, num_actions, count, seed=0):
    """Greedy and other actions, large rewards, terminals, time-outs, and steps that don't follow on."""
    rng = np.random.default_rng(seed)
    obs = rng.normal(size=shape).astype(np.float32)
    for t in range(count):
        next_obs = rng.normal(size=shape).astype(np.float32)
        action = agent.q_values(obs).argmax() if t % 5 != 3 else agent.q_values(obs).argmin()
        reward = (0.0, 0.3, 25.0, -1.0, 0.0, -40.0)[t % 6]
        yield obs, int(action), reward, next_obs, t % 7 == 5, t % 11 == 7
        obs = next_obs if t % 4 else rng.normal(size=shape).astype(np.float32)


def assert_matches(agent, shape, num_actions, count=12):
    reference = Float64Agent(agent, num_actions)
    start = flat(agent.network)
    for transition in transitions(agent, shape, num_actions, count):
        np.testing.assert_allclose(
            agent.learn(*transition), reference.learn(*transition), rtol=1e-4, atol=2e-5
        )
        expected = reference.q(transition[3]).detach().numpy()
        after_update = np.float32(agent._objective.values())  # from the forward pass that is fused into it
        np.testing.assert_array_equal(after_update, agent.q_values(transition[3]))
        np.testing.assert_allclose(after_update, expected, rtol=1e-4, atol=2e-5)
    # Layer by layer, against how far it moved: a wrong gradient would hide beside the weights themselves.
    ends = np.cumsum([w.numel() for w in agent.network.parameters()])[:-1]
    moves = (np.split(flat(network) - start, ends) for network in (agent.network, reference.network))
    for w, ours, theirs in zip(agent.network.parameters(), *moves, strict=True):
        rounding = 2e-7 * w.norm().item() + 1e-9
        assert np.linalg.norm(ours - theirs) <= 2e-3 * np.linalg.norm(theirs) + rounding
        assert np.any(theirs) == w.requires_grad
