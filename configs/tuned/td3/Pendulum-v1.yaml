# @package _global_
steps: 10_000
agent:
  lr: 1.0e-3
  gamma: 0.98
  warmup_steps: 1000
  hidden: [128, 128]
  layer_norm: true
  exploration_noise: 0.2
eval:
  every: 2000
