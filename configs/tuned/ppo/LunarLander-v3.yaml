# @package _global_
steps: 1_000_000
env:
  num_envs: 16
buffer:
  length: 256
agent:
  gamma: 0.999
  gae_lambda: 0.98
  lr: 1.0e-3
  batch_size: 256
  epochs: 8
  entropy_coef: 0.01
  value_clip_range: null
eval:
  every: 100_000
