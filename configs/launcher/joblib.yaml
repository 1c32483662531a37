# @package _global_
# Several jobs at once on this machine, each with its share of the cores and GPUs.
defaults:
  - override /hydra/launcher: joblib

launcher:
  jobs: auto  # at once; auto is one for each GPU, or with no GPU one for each core
hydra:
  mode: MULTIRUN
