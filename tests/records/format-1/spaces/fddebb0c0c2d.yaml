name: format_1
base:
  steps: '400'
  log_every: '100'
variants:
  finished:
    agent: stream_q
    env: minatar/breakout
    hidden: '2'
    eval_every: '200'
    eval_episodes: '2'
  stopped:
    agent: adaptive_q
    env: minatar/breakout
    hidden: '2'
  waiting:
    agent: stream_q
    env: minatar/breakout
    hidden: '2'
    seed: '1'
  exploded:
    agent: q_lambda
    env: gym/CartPole-v1
    network: small.py:linear@6bda058ff3ac
    lr: '100'
  batched:
    agent: ppo
    env: gym/CartPole-v1
    hidden: '2'
