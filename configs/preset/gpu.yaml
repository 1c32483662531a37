# @package _global_
# Many envs and large batches, for a task that has a back end on the GPU.
defaults:
  - optional gpu@_global_: ${agent}
