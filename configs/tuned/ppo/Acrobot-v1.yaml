# @package _global_
steps: 200_000
env:
  num_envs: 16
buffer:
  length: 128
agent:
  lr: 1.0e-3
  gae_lambda: 0.94
  batch_size: 256
  epochs: 6
  value_clip_range: null
eval:
  every: 40_000
