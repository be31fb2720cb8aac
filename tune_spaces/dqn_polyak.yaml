# Ellis et al., Figure 7. The target blends in 0.02 of the network after each update, and Adam-Rel still
# resets every 1,000 steps.
name: dqn_polyak
base: {agent: dqn, steps: 10_000_000, target_update: polyak, polyak_rate: 0.02, lr: 5e-5}
envs: atari10
seeds: 10
variants:
  adam: {adam_reset: none}
  adam_rel: {adam_reset: rel}
