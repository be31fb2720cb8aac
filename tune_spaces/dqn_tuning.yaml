# Ellis et al., Appendix E: η for each method. The paper gives neither the values nor the games and seeds
# that it tuned on, so these are ours, around Table 4.
name: dqn_tuning
base: {agent: dqn, steps: 10_000_000}
envs: atari5
seeds: 3
grid:
  lr: [2.5e-5, 5e-5, 1e-4, 2e-4, 4e-4]
variants:
  adam: {adam_reset: none}
  adam_rel: {adam_reset: rel}
  adam_mr: {adam_reset: mr}
