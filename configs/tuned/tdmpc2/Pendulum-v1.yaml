# @package _global_
# It takes many episodes to meet the rare starts from which the pendulum can stall at the bottom.
steps: 12_000
env:
  num_envs: 4
agent:
  encoder_hidden: [64]
  hidden: [96, 96]
  latent_size: 32
  num_critics: 2
  episodic: false
  warmup_steps: 2400
  updates_per_step: 0.5
  batch_size: 64
  lr: 1.5e-3
  tau: 0.02
  iterations: 2
  samples: 64
  prior_samples: 8
  elites: 8
eval:
  every: 4000
