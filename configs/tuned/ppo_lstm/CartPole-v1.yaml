# @package _global_
steps: 100_000
env:
  num_envs: 8
buffer:
  length: 32
agent:
  gamma: 0.98
  gae_lambda: 0.8
  lr: 1.0e-3
  batch_size: 256
  epochs: 20
  value_clip_range: null
  value_coef: 1.0
  activation: relu
eval:
  every: 20_000
