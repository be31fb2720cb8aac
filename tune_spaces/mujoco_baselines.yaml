# The streaming actor-critics on Gymnasium's MuJoCo tasks, beside PPO, each at its defaults.
name: mujoco_baselines
base: {steps: 2_000_000}
envs: mujoco
seeds: 5
grid:
  agent: [stream_ac, intentional_ac, ppo]
