# Gogianu et al., Figures 2 and 6. The paper gives no MinAtar settings: these won docs/minatar-study.md.
name: minatar_main
base: {steps: 5_000_000, hidden: match, eval_every: 1%}
envs: minatar
seeds: 9
variants:
  stream_q: {agent: stream_q}
  adaptive_q: {agent: adaptive_q, lr: 2.2e-3, eps: 0.1}
  stream_dqn: {agent: stream_dqn, lr: 4.6e-5, eps: 1e-4, beta0: 0.9}
  stream_c51: {agent: stream_c51, lr: 2.2e-4, eps: 1e-4, beta0: 0.99}
