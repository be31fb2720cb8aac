# Ellis et al., Figures 2 and 4. Adam has Table 2, which is PPO's default; Adam-Rel and Adam-MR have Table 3.
name: ppo_atari57
base: {agent: ppo, steps: 10_000_000}
envs: atari57
seeds: 10
variants:
  adam: {adam_reset: none}
  adam_rel: {adam_reset: rel, lr: 2e-3, gae_lambda: 0.9, max_grad_norm: 5}
  adam_mr: {adam_reset: mr, lr: 2e-3, gae_lambda: 0.9, max_grad_norm: 5}
  equal_betas: {beta0: 0.9, beta2: 0.9, seeds: 3}
