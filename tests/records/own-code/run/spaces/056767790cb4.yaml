name: space
base:
  env: gym/CartPole-v1
  steps: '256'
  hidden: '2'
  log_every: '64'
grid:
  seed:
  - '0'
  - '1'
variants:
  rule:
    agent: rule.py:Halved@0c78383a9994
  module:
    agent: stream_dqn
    env: gym/poles:Pole-v0
  adamw:
    agent: ppo
    optimizer: optimizers.py:AdamW@2ac0916bc282
    num_envs: '2'
  sgd:
    agent: dqn
    optimizer: optimizers.py:SGD@2ac0916bc282
    momentum: '0.9'
    batch_size: '4'
    learning_starts: '32'
