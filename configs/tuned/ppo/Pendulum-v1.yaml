# @package _global_
steps: 200_000
env:
  num_envs: 16
buffer:
  length: 128
agent:
  lr: 2.0e-3
  gamma: 0.95
  batch_size: 256
  value_clip_range: null
eval:
  every: 40_000
