# Gogianu et al., Figures 1 and 8. The agents' defaults on Atari are Table 2.
name: atari55_main
base: {steps: 50_000_000, explore_steps: 2_500_000, hidden: match, eval_every: 1%}
envs: atari55
seeds: 7
grid:
  agent: [stream_q, adaptive_q, stream_dqn, stream_c51]
