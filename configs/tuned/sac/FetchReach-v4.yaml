# @package _global_
steps: 20_000
agent:
  lr: 1.0e-3
  gamma: 0.95
  warmup_steps: 1000
  hidden: [64, 64]
eval:
  every: 5000
log:
  info_keys: [is_success]
