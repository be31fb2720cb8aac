# Gogianu et al. report, without a figure, that clearing AQ(λ)'s variance with its trace is slightly worse.
# The values of λ are ours, around Table 2's 0.8.
name: lam_by_trace_reset
base: {steps: 12_500_000, explore_steps: 2_500_000, hidden: match, eval_every: 1%}
envs: atari5_star
seeds: 3
grid:
  lam: [0, 0.5, 0.8, 0.9, 0.95]
variants:
  stream_q:
    agent: stream_q
    grid: {trace_reset: [watkins, episode]}
  adaptive_q:
    agent: adaptive_q
    grid: {trace_reset: [watkins, episode, watkins_and_variance]}
