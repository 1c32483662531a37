# @package _global_
steps: 5000
agent:
  encoder_hidden: [64]
  hidden: [96, 96]
  latent_size: 32
  num_critics: 2
  episodic: false
  batch_size: 64
  lr: 2.0e-3
  tau: 0.02
  iterations: 2
  samples: 64
  prior_samples: 8
  elites: 8
eval:
  every: 2500
