# PPO and DQN on nodes with four V100s, at the Adam-Rel paper's 10 cores a GPU.
nodes: 2
gpus: 4
gpu_type: v100
cpus: 40
memory: 160G
time: "24:00:00"
trials_per_gpu: 5
cores_per_gpu_trial: 2
