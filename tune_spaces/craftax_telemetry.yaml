# Ellis et al., Figure 5: gradient and update norms across each rollout's 16 updates. Tables 5 and 6.
name: craftax_telemetry
base: {agent: ppo, steps: 250_000_000}
envs: [craftax/classic]
seeds: 8
variants:
  adam: {adam_reset: none}
  adam_rel: {adam_reset: rel, lr: 1e-3, gae_lambda: 0.7, max_grad_norm: 5}
