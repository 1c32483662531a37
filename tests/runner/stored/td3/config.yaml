# refrl config, format version 1
steps: 40
seed: 1
out: td3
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
  deterministic: true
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
  name: lap
  _target_: refrl.buffers.LapBuffer
  capacity: 1000000
  n_step: 2
  device: auto
  save: null
  load: []
  alpha: 0.4
  min_priority: 1.0
  max_priority: null
agent:
  name: td3
  _target_: refrl.agents.td3.TD3
  _buffers_:
  - replay
  - per
  - lap
  exploration_noise: 0.1
  target_noise: 0.2
  target_noise_clip: 0.5
  policy_delay: 2
  gamma: 0.99
  lr: 0.0003
  batch_size: 16
  tau: 0.005
  warmup_steps: 20
  updates_per_step: 1.0
  hidden:
  - 4
  activation: relu
  layer_norm: false
  num_critics: 2
  image_channels: 32
  image_features: 50
  image_shift: 4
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
