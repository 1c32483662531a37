# @package _global_
steps: 100_000
env:
  num_envs: 16
buffer:
  length: 32
agent:
  lr: 2.0e-3
  batch_size: 256
  epochs: 10
  value_clip_range: null
  value_coef: 1.0
  activation: relu
eval:
  every: 20_000
