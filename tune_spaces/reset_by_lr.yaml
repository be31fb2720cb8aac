# Not in the paper. Its tables change η, the gradient clip and GAE λ along with the reset policy, so here the
# policy is crossed with η alone, and all else is Table 2. dqn_tuning does the same for DQN.
name: reset_by_lr
base: {agent: ppo, steps: 10_000_000}
envs: atari10
seeds: 5
grid:
  adam_reset: [none, rel, mr]
  lr: [1e-4, 2.5e-4, 7e-4, 2e-3, 5e-3]
