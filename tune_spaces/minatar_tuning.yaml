# The first stage of docs/minatar-study.md: ε x η on short runs, around Table 2 of Gogianu et al.
name: minatar_tuning
base: {steps: 300_000, hidden: match}
envs: [minatar/asterix, minatar/breakout, minatar/space_invaders]
seeds: 1
variants:
  dqn:
    agent: stream_dqn
    beta0: 0.999
    grid: {eps: [1e-4, 1e-2, 1e-1], lr: [1e-5, 4.6e-5, 2.2e-4, 1e-3]}
  c51:
    agent: stream_c51
    beta0: 0.999
    grid: {eps: [1e-4, 1e-2, 1e-1], lr: [4.6e-5, 2.2e-4, 1e-3, 4.6e-3]}
  adaptive_q:
    agent: adaptive_q
    grid: {eps: [1e-3, 1e-1, 1], lr: [2.2e-5, 1e-4, 4.6e-4, 2.2e-3]}
