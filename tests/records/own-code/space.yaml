base: {env: gym/CartPole-v1, steps: 256, hidden: 2, log_every: 64}
seeds: 2  # the first is done, and the second was stopped half way
variants:
  rule: {agent: "rule.py:Halved"}
  module: {agent: stream_dqn, env: "gym/poles:Pole-v0"}
  adamw: {agent: ppo, optimizer: "optimizers.py:AdamW", num_envs: 2}
  sgd: {agent: dqn, optimizer: "optimizers.py:SGD", momentum: 0.9, batch_size: 4, learning_starts: 32}
