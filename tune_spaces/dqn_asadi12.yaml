# Ellis et al., Figure 6. Table 4 is DQN's default. The paper tunes η for each method but prints only 1e-4,
# so every arm has that; dqn_tuning searches around it.
name: dqn_asadi12
base: {agent: dqn, steps: 10_000_000}
envs: asadi12
seeds: 10
variants:
  adam: {adam_reset: none}
  adam_rel: {adam_reset: rel}
  adam_mr: {adam_reset: mr}
