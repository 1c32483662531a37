# @package _global_
steps: 50_000_000
env:
  num_envs: 4096
buffer:
  length: 32
agent:
  lr: 1.0e-3
  batch_size: 16_384
  epochs: 4
  hidden: [256, 256]
  value_clip_range: null
log:
  every: 500_000
eval:
  every: 5_000_000
checkpoint:
  every: 5_000_000
