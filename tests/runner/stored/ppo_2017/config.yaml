# refrl config, format version 1
steps: 40
schedule_steps: 1000000
seed: 1
out: ppo_2017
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
  max_episode_steps: 15
  name: Pendulum-v1
eval:
  every: 100
  episodes: 2
  deterministic: false
  num_envs: 10
  backend: auto
  max_steps: 100000
  video: false
log:
  every: 50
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
  length: 20
  capacity: 20
agent:
  name: ppo
  _target_: refrl.agents.ppo.PPO
  _buffers_:
  - rollout
  gamma: 0.99
  gae_lambda: 0.95
  bootstrap_time_limits: false
  lr: 0.0003
  anneal_lr: true
  adam_eps: 1.0e-05
  batch_size: 16
  epochs: 10
  clip_range: 0.2
  value_clip_range: null
  value_coef: 2.0
  entropy_coef: 0.0
  max_grad_norm: null
  target_kl: null
  normalize_advantage: true
  advantage_scope: rollout
  normalize_obs: true
  normalize_reward: false
  normalized_clip: 5.0
  hidden:
  - 4
  activation: tanh
  layer_norm: false
  orthogonal: false
  unit_norm_init: true
  initial_log_std: 0.0
  value_chunk_size: null
  image_channels: 32
  image_features: 50
  _settings_for_: ppo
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
paper: ppo_2017
