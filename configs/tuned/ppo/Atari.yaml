# @package _global_
# The settings of CleanRL's ppo_atari.py, for every Atari game.
steps: 10_000_000
env:
  num_envs: 8
buffer:
  length: 128
agent:
  lr: 2.5e-4
  batch_size: 256
  epochs: 4
  clip_range: 0.1
  value_clip_range: 0.1
  entropy_coef: 0.01
  normalize_obs: false
  normalize_reward: false
  encoder: {_target_: refrl.agents.nature_cnn.NatureCNN}
  hidden: []
  value_chunk_size: 256
eval:
  every: 250_000
  deterministic: false  # A greedy policy can wait for ever for a ball that it never serves.
log:
  every: 10_000
checkpoint:
  every: 250_000
