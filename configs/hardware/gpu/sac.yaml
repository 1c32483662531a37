# @package _global_
steps: 10_000_000
env:
  num_envs: 1024
buffer:
  capacity: 4_000_000
agent:
  batch_size: 8192
  warmup_steps: 51_200
  updates_per_step: 0.00390625  # four updates for each step of the 1,024 envs
  hidden: [512, 256]
  layer_norm: true
  tau: 0.02
log:
  every: 100_000
eval:
  every: 1_000_000
checkpoint:
  every: 2_000_000
