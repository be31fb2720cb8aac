# Gogianu et al., Figure 4. The paper names the five values of ε. The range of η is ours, around Table 2, and so
# are the cells for β0 = 0.9, of which the paper shows only its best two.
name: c51_eps_by_lr
base: {agent: stream_c51, steps: 12_500_000, explore_steps: 2_500_000, hidden: match, eval_every: 1%}
envs: atari5_star
seeds: 3
variants:
  long_history:
    beta0: 0.999
    grid:
      eps: [1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
      lr: [4.6e-7, 2.2e-6, 1e-5, 4.6e-5, 2.2e-4, 1e-3]
  short_history:
    beta0: 0.9
    grid:
      eps: [1e-2, 1e-1]
      lr: [4.6e-5, 2.2e-4]
