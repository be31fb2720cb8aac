# Gogianu et al., Figures 2 and 6. The paper gives no MinAtar settings.
name: minatar_main
base: {steps: 5_000_000, hidden: match, eval_every: 1%}
envs: minatar
seeds: 9
grid:
  agent: [stream_q, adaptive_q, stream_dqn, stream_c51]
