# @package _global_
steps: 12_000
agent:
  lr: 1.0e-3
  gamma: 0.98
  warmup_steps: 1000
  hidden: [128, 128]
eval:
  every: 3000
