# @package _global_
# Many cheap steps, and few small updates that each move far. It was tuned on Hopper-v5 and
# Walker2d-v5, for the return after two minutes on one core.
env:
  num_envs: 16
buffer:
  n_step: 3
agent:
  updates_per_step: 0.125
  policy_delay: 2
  batch_size: 128
  hidden: [128, 128]
  layer_norm: true
  normalize_obs: true
  min_obs_std: 0.01
  lr: 3.0e-3
  tau: 0.02
  temperature: 0.2
  warmup_steps: 4000
