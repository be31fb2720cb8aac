# Gogianu et al., Figure 7. The paper gives no grid: ε is as in its Figure 4, and η is ours, around Table 2.
name: qr_eps_by_lr
base: {agent: stream_qr, steps: 5_000_000, beta0: 0.999, hidden: match, eval_every: 1%}
envs: minatar
seeds: 3
grid:
  eps: [1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
  lr: [2.2e-6, 1e-5, 4.6e-5, 2.2e-4, 1e-3]
