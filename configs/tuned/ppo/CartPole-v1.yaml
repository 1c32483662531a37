# @package _global_
# With very many envs, the run and its intervals grow to fit the rollouts.
steps: ${refrl.max:150_000,${refrl.product:20,${buffer.capacity}}}
env:
  num_envs: 16
buffer:
  length: 64
agent:
  lr: 1.0e-3
  batch_size: null
  value_clip_range: null
eval:
  every: ${refrl.max:30_000,${refrl.product:4,${buffer.capacity}}}
checkpoint:
  every: ${refrl.max:50_000,${refrl.product:4,${buffer.capacity}}}
