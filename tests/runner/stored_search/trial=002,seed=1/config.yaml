# refrl config, format version 1
steps: 20
schedule_steps: null
seed: 1
out: null
init_from: null
offline: false
device: cpu
compile: auto
cuda_graphs: true
precision: fp32
threads: 1
profile: false
env:
  id: Pendulum-v1
  tasks: []
  kwargs: {}
  wrappers: []
  num_envs: 1
  backend: auto
  obs: state
  image_size: 64
  history: 1
  action_repeat: 1
  max_episode_steps: 5
  name: Pendulum-v1
eval:
  every: 10000
  episodes: 1
  deterministic: true
  num_envs: 10
  backend: auto
  max_steps: 100000
  video: false
log:
  every: 1000
  info_keys: []
checkpoint:
  every: 50000
  buffer: true
wandb:
  mode: disabled
  project: refrl
  entity: null
  group: null
  name: null
  tags: []
buffer:
  name: rollout
  _target_: refrl.buffers.RolloutBuffer
  length: 10
  capacity: 10
agent:
  name: ppo
  _target_: refrl.agents.ppo.PPO
  _buffers_:
  - rollout
  gamma: 0.99
  gae_lambda: 0.95
  bootstrap_time_limits: true
  lr: 0.0001529949829431265
  anneal_lr: true
  adam_eps: 1.0e-05
  batch_size: 64
  epochs: 1
  clip_range: 0.2
  value_clip_range: 0.2
  value_coef: 0.5
  entropy_coef: 0.0
  max_grad_norm: 0.5
  target_kl: null
  normalize_advantage: true
  advantage_scope: minibatch
  normalize_obs: true
  normalize_reward: true
  normalized_clip: 10.0
  hidden:
  - 2
  activation: tanh
  layer_norm: false
  orthogonal: true
  unit_norm_init: false
  initial_log_std: 0.0
  value_chunk_size: null
  image_channels: 32
  image_features: 50
collector:
  name: local
  workers: null
  address: null
  cpus_per_worker: null
  min_trajectories: null
  min_transitions: null
  max_lag: null
  timeout: null
  ship: null
paper: null
