name: local

# These need collector=ray.
workers: null
address: null
cpus_per_worker: null
min_trajectories: null
min_transitions: null
max_lag: null
timeout: null
ship: null
