# @package _global_
# What launcher=slurm does, on this machine: for trying a sweep before it goes to a cluster.
defaults:
  - override /hydra/launcher: submitit_local

launcher:
  jobs: auto  # at once; auto is one for each GPU, or with no GPU one for each core
hydra:
  mode: MULTIRUN
  launcher:
    timeout_min: 240
