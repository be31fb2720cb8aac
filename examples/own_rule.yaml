# A rule of your own beside the one that it changes. Its file is found beside this one.
name: own_rule
base: {steps: 100_000}
envs: [minatar/breakout]
seeds: 2
variants:
  adaptive_q: {agent: adaptive_q}
  cautious_q:
    agent: own_rule.py:CautiousQ
    grid: {decay: [0, 1e-2]}
