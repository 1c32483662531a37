# @package _global_
# After RL Baselines3 Zoo. With very many envs, the run and its intervals grow to fit the rollouts.
steps: ${refrl.max:100_000,${refrl.product:25,${buffer.capacity}}}
env:
  num_envs: 8
buffer:
  length: 32
agent:
  lr: 1.0e-3
  gamma: 0.98
  gae_lambda: 0.8
  batch_size: null
  epochs: 20
  value_clip_range: null
eval:
  every: ${refrl.max:20_000,${refrl.product:5,${buffer.capacity}}}
checkpoint:
  every: ${refrl.max:50_000,${refrl.product:5,${buffer.capacity}}}
