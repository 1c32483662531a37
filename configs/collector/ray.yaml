# @package _global_
collector:
  name: ray
  workers: 2  # samplers
  address: null  # HOST:PORT or auto joins a cluster; null starts a Ray on this machine alone
  cpus_per_worker: 1  # that Ray sets aside for each sampler
  min_trajectories: null  # ppo: makes each round whole episodes, and at least so many
  min_transitions: null  # ppo: the least transitions in such a round
  max_lag: 1000  # off-policy: the most updates by which a sampler's weights may be behind
  timeout: 120  # seconds that a sampler may take to start
  ship: []  # files and folders to send to a cluster, besides the modules that the run imports

env:
  num_envs: ${refrl.product:${collector.workers},${refrl.count:${env.tasks}}}  # over all samplers
