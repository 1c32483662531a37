# @package _global_
# Its authors train on one env, so it keeps its settings and takes none of SAC's.
env:
  num_envs: 1
