# The field's streaming baselines on MinAtar, each at its defaults. Add a variant to put your own beside them.
name: minatar_baselines
base: {steps: 5_000_000}
envs: minatar
seeds: 5
grid:
  agent: [stream_q, stream_sarsa, adaptive_q, intentional_q, qrc, stream_ac, intentional_ac]
