# A small real sweep: about two minutes on two cores.
name: quickstart
base: {steps: 150_000}
envs: [minatar/breakout, minatar/asterix]
seeds: 3
grid:
  agent: [stream_q, adaptive_q, stream_c51]
