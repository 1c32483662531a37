# @package _global_
# The settings of CleanRL's ppo_continuous_action.py.
defaults:
  - /buffer: rollout
  - _self_

agent:
  name: ppo
  _target_: refrl.agents.ppo.PPO
  _buffers_: [rollout]
  gamma: 0.99
  gae_lambda: 0.95
  bootstrap_time_limits: true  # false takes a time limit for the episode's true end
  lr: 3.0e-4
  anneal_lr: true  # linearly to 0 at the last step, or at schedule_steps
  adam_eps: 1.0e-5
  batch_size: 64  # null is the whole rollout
  epochs: 10
  clip_range: 0.2
  value_clip_range: 0.2  # null turns it off
  value_coef: 0.5  # on half the squared error
  entropy_coef: 0.0
  max_grad_norm: 0.5  # null turns it off
  target_kl: null  # ends a rollout's updates after the first epoch whose mean KL is above it
  adaptive_kl: null  # adapts the learning rate, to keep each minibatch's KL near this
  separate_grad_clip: false  # true clips the actor's gradient and the critic's each on its own
  normalize_advantage: true
  advantage_scope: minibatch  # or rollout: what the advantages are normalised over
  normalize_obs: true
  min_obs_std: 0.0  # the least standard deviation that an observation is divided by
  normalize_reward: true
  normalized_clip: 10.0  # for both
  hidden: [64, 64]
  activation: tanh
  layer_norm: false
  orthogonal: true  # initialisation
  unit_norm_init: false  # in its place, normal weights scaled to norm 1 for each unit
  initial_log_std: 0.0
  value_chunk_size: null  # rows valued at once after a rollout; null is all on a GPU
  image_channels: 32
  image_features: 50

  actor_hidden: null  # this and the next are `hidden` unless they are set
  critic_hidden: null
  actor_lr: null  # this and the next are `lr` unless they are set
  critic_lr: null
  lr_schedule: null  # constant, linear or cosine; null follows anneal_lr
  betas: null  # null is the optimizer's own, [0.9, 0.999] for Adam
  weight_decay: null  # as in AdamW
  privileged_critic: false  # true shows the critic the keys of env.privileged
  action_mask: null  # the key of the observation or the info that says which actions are allowed

  # Classes of your own, as in +agent.encoder._target_=mine.Tiny. See docs/extending.md.
  encoder: null
  actor_network: null
  critic_network: null
  optimizer: null
  memory: null  # such as +agent.memory._target_=refrl.agents.memory.GRU
  sequence_length: 16  # with a memory, the steps that a gradient flows back through

  # What a stored run, or a class, that lacks one of these keys has in its place.
  _implied_: {min_obs_std: 0.0, privileged_critic: false, actor_hidden: null, critic_hidden: null,
    actor_lr: null, critic_lr: null, lr_schedule: null, betas: null, weight_decay: null,
    encoder: null, actor_network: null, critic_network: null, optimizer: null,
    action_mask: null, memory: null, sequence_length: 16, adaptive_kl: null,
    separate_grad_clip: false}
