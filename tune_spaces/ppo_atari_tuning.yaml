# Ellis et al., Appendix E: η x gradient clip x GAE λ for each method. The paper gives neither the values nor
# the games and seeds that it tuned on, so these are ours, spanning Tables 2 and 3.
name: ppo_atari_tuning
base: {agent: ppo, steps: 10_000_000}
envs: atari5
seeds: 3
grid:
  lr: [1e-4, 2.5e-4, 7e-4, 2e-3, 5e-3]
  max_grad_norm: [0.5, 5]
  gae_lambda: [0.8, 0.9, 0.95]
variants:
  adam: {adam_reset: none}
  adam_rel: {adam_reset: rel}
  adam_mr: {adam_reset: mr}
