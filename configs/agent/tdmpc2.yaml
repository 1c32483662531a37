# @package _global_
# The settings of the official code for arXiv 2310.16828.
defaults:
  - /buffer: sequence
  - _self_

agent:
  name: tdmpc2
  _target_: refrl.agents.tdmpc2.agent.TDMPC2
  _buffers_: [sequence, per, lap]

  model_size: 5  # million parameters: 1, 5, 19, 48 or 317
  encoder_hidden: null  # this and the next three follow model_size unless they are set
  hidden: null
  latent_size: null
  num_critics: null
  task_embedding_size: 96  # with env=multitask
  episodic: ${refrl.if_dmc:${env.id},${env.tasks},false,true}  # whether to predict termination
  dropout: 0.01
  image_channels: 32
  image_features: 512
  image_shift: 3

  gamma: null  # null is 1 − 5 / T within 0.95 to 0.995, for a time limit of T decisions
  warmup_steps: null  # null is max(1000, 5 T) decisions
  updates_per_step: 1
  batch_size: ${refrl.if:${env.tasks},1024,256}
  horizon: 3
  lr: 3.0e-4
  encoder_lr_scale: 0.3
  max_grad_norm: 20
  tau: 0.01
  rho: 0.5  # how much less each later step of a window counts
  consistency_coef: 20
  reward_coef: 0.1
  value_coef: 0.1
  termination_coef: 1
  entropy_coef: 1.0e-4

  plan: true  # false acts from the policy prior alone
  iterations: null  # null is 6, or 8 from 20 action dimensions
  samples: 512
  prior_samples: 24
  elites: 64
  min_std: 0.05
  max_std: 2
  plan_temperature: 0.5  # multiplies the elites' scores

  actor_hidden: null  # this and the next are `hidden` unless they are set
  critic_hidden: null
  actor_lr: null  # this and the next are `lr` unless they are set
  critic_lr: null
  lr_schedule: null  # constant, linear or cosine; null is constant
  betas: null  # null is the optimizer's own, [0.9, 0.999] for Adam
  weight_decay: null  # as in AdamW

  # Classes of your own, as in +agent.encoder._target_=mine.Tiny. See docs/extending.md.
  encoder: null
  optimizer: null

  # What a stored run, or a class, that lacks one of these keys has in its place.
  _implied_: {actor_hidden: null, critic_hidden: null, actor_lr: null, critic_lr: null,
    lr_schedule: null, betas: null, weight_decay: null, encoder: null, optimizer: null}

env:
  action_repeat: ${refrl.if_dmc:${env.id},${env.tasks},2,1}
eval:
  every: 50_000
