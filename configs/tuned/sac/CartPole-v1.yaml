# @package _global_
steps: 20_000
agent:
  lr: 1.0e-3
  warmup_steps: 1000
  updates_per_step: 0.5
  batch_size: 128
  hidden: [64, 64]
  layer_norm: true
  tau: 0.02
buffer:
  n_step: 3
eval:
  every: 4000
