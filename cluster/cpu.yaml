# Streaming agents, one trial to a core.
nodes: 2
cpus: 32
memory: 48G
time: "24:00:00"
