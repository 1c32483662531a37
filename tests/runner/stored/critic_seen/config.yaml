# refrl config, format version 1
steps: 40
schedule_steps: null
seed: 1
out: critic_seen
init_from: null
offline: false
device: cpu
compile: auto
cuda_graphs: true
precision: fp32
threads: 1
profile: false
env:
  id: grouped_envs:Groups
  tasks: []
  kwargs:
    groups:
    - policy
    - critic
  wrappers: []
  num_envs: 1
  backend: auto
  obs: state
  image_size: 64
  history: 1
  action_repeat: 1
  max_episode_steps: null
  name: custom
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
  name: replay
  _target_: refrl.buffers.ReplayBuffer
  capacity: 1000000
  n_step: 1
  device: auto
  save: null
  load: []
agent:
  name: sac
  _target_: refrl.agents.sac.SAC
  _discrete_target_: refrl.agents.discrete_sac.DiscreteSAC
  _buffers_:
  - replay
  - per
  - lap
  temperature: 1.0
  learn_temperature: true
  target_entropy: null
  gamma: 0.99
  lr: 0.0003
  batch_size: 16
  tau: 0.005
  warmup_steps: 20
  learning_starts: null
  updates_per_step: 1.0
  update_after_episodes: false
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
paper: null
