# @package _global_
# Its authors' settings for humanoids. They add precision=bf16, and set the range of returns for
# each task.
steps: 50_000_000
env:
  num_envs: 4096
buffer:
  capacity: ${refrl.product:1024,${env.num_envs}}
agent:
  batch_size: 8192
  normalize_reward: false
  actor_network: {hidden: [512, 256, 128]}
  critic_network: {hidden: [768, 384, 192]}
  critic_head: {v_min: -20, v_max: 20}
log:
  every: 500_000
eval:
  every: 5_000_000
checkpoint:
  every: 5_000_000
