# Ellis et al., Appendix E: η x gradient clip x GAE λ for each method. The paper gives neither the values nor
# the length and seeds of its tuning runs, so these are ours, spanning Tables 5 and 6.
name: ppo_craftax_tuning
base: {agent: ppo, steps: 250_000_000}
envs: [craftax/classic]
seeds: 3
grid:
  lr: [1e-4, 3e-4, 1e-3, 3e-3]
  max_grad_norm: [0.5, 1, 5]
  gae_lambda: [0.7, 0.8, 0.9]
variants:
  adam: {adam_reset: none}
  adam_rel: {adam_reset: rel}
  adam_mr: {adam_reset: mr}
