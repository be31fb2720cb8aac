# A small real sweep: a minute or two on two cores.
name: quickstart
base: {steps: 120_000}
envs: [minatar/breakout, minatar/space_invaders]
seeds: 3
grid:
  agent: [stream_q, adaptive_q, stream_c51]
