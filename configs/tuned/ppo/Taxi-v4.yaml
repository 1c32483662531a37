# @package _global_
steps: 300_000
env:
  num_envs: 16
buffer:
  length: 128
agent:
  lr: 3.0e-3
  batch_size: 512
  epochs: 4
  entropy_coef: 0.02
  normalize_obs: false
  value_clip_range: null
eval:
  every: 100_000
