# Ellis et al., Figure 3. Adam-Rel has Table 6; the others have Table 5, which is PPO's default on Craftax.
name: ppo_craftax
base: {agent: ppo, steps: 1_000_000_000}
envs: [craftax/classic]
seeds: 8
variants:
  adam: {adam_reset: none}
  adam_rel: {adam_reset: rel, lr: 1e-3, gae_lambda: 0.7, max_grad_norm: 5}
  adam_mr: {adam_reset: mr}
  equal_betas: {beta0: 0.9, beta2: 0.9}
