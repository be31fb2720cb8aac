"""What PPO and DQN run on: minibatch descent, replay, and the CPU or GPU."""
