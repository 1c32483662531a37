# @package _global_
steps: 5000
agent:
  encoder_hidden: [64]
  hidden: [128, 128]
  latent_size: 32
  num_critics: 2
  episodic: false
  batch_size: 128
  lr: 1.0e-3
  iterations: 3
  samples: 128
  prior_samples: 8
  elites: 16
eval:
  every: 1000
