# @package _global_
steps: 128_000
env:
  num_envs: 16
buffer:
  length: 64
agent:
  lr: 1.0e-3
  batch_size: 256
  value_clip_range: null
eval:
  every: 32_000
