# Gogianu et al., Figure 3. The paper names β0 and the losses. The ranges of ε and η are ours, around Table 2.
name: dqn_beta0_by_loss
base: {agent: stream_dqn, steps: 12_500_000, explore_steps: 2_500_000, hidden: match, eval_every: 1%}
envs: atari5_star
seeds: 3
grid:
  beta0: [0.9, 0.999]
  loss: [mse, smooth_l1]
  eps: [1e-3, 1e-2, 1e-1]
  lr: [4.6e-7, 2.2e-6, 1e-5, 4.6e-5]
